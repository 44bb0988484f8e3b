#pragma once

#include <cstdint>
#include <span>

#include "passes/memory/arena.h"

namespace hagane::passes {

/// A range of constant size, and the launches from and until which it is in use.
struct Tenancy {
  Arena::Range* range;
  int first;
  int last;
};

/// Handing ranges out in the order of time lets a small one that lives long split the gap of a large one. Where that
/// has wasted much, this places them anew, the largest first. It gives the end of the highest range.
int64_t repack(std::span<Tenancy> tenancies, int64_t most_in_use);

}  // namespace hagane::passes
