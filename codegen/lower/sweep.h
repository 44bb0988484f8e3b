#pragma once

#include "codegen/lower/schedule.h"
#include "ir/loop.h"

namespace hagane::codegen {

/// Lowers any kernel to loops over its rows, with a loop along the row for each stage. It is the schedule of maps,
/// reductions and scatters, and of contractions too thin for tiles.
ir::loop::Function lower_sweep(const ir::Kernel& kernel, const SweepSchedule& schedule);

}  // namespace hagane::codegen
