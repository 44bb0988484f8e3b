#pragma once

#include "codegen/lower/gpu/lowering.h"

namespace hagane::codegen::gpu {

/// Running sums and maxima are shared among a team, and a long row among blocks. Any other recurrence takes one thread
/// for each row: regrouped, its products could overflow where those of the definition do not.
void lower_scan(const ir::Kernel& kernel, Lowering& lowering);

}  // namespace hagane::codegen::gpu
