#pragma once

#include <span>

#include "passes/plan.h"

namespace hagane::codegen {

/// The least that a launch has to do.
struct Work {
  double bytes = 0;       // each element that it reads or writes counts once
  double operations = 0;  // multiplications and additions of its matrix products

  void operator+=(const Work& other) {
    bytes += other.bytes;
    operations += other.operations;
  }
};

/// Of a launch, or of the whole band that it starts. `symbols` are the graph's.
Work work_of(const passes::Plan& plan, int launch, std::span<const int64_t> symbols);

}  // namespace hagane::codegen
