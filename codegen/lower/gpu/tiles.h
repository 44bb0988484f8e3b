#pragma once

#include "codegen/lower/gpu/tile_schedule.h"

namespace hagane::codegen::gpu {

/// Multiplies tiles in shared memory while the next ones are on their way, and runs the epilogue on the sums.
void lower_tiles(const ir::Kernel& kernel, const Product& product, const Tiling& tiling, Lowering& lowering);

}  // namespace hagane::codegen::gpu
