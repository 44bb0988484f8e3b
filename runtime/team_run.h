#pragma once

#include <cstdint>
#include <span>

#include "runtime/call.h"

namespace hagane::runtime {

/// Runs all the steps of a call, of `tasks[i]` tasks each, with one team that is woken once.
///
/// There are no barriers. Each thread walks through the steps by itself, and waits only for those that `Step::after`
/// names. It takes its own contiguous share of a step's tasks first, which tends to be the data that it wrote in the
/// step before, and then whatever is left of the others' shares. A step of one task is left to seat 0.
void run_in_team(std::span<const Step> steps, std::span<const int64_t> tasks, Call& call, int seats);

}  // namespace hagane::runtime
