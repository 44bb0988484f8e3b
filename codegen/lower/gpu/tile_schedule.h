#pragma once

#include "codegen/lower/gpu/lowering.h"
#include "codegen/lower/gpu/product.h"

namespace hagane::codegen::gpu {

/// Each block computes one tile of a product. Where tiles are too few to fill the GPU, the depth is shared out as
/// well: in slices among the warps of a block, and in pieces among blocks.
struct Tiling {
  int rows = 0;
  int columns = 0;
  int depth = 0;  // of one step, which is what a stage holds
  int warp_rows = 0;
  int warp_columns = 0;
  int slices = 1;
  int stages = 2;  // the steps that are in shared memory or on their way there
  int pieces = 1;
  bool tensor_cores = false;

  int slice_warps() const { return rows / warp_rows * (columns / warp_columns); }
  int threads() const { return slice_warps() * slices * ir::loop::kWarpThreads; }
  int slice_depth() const { return depth / slices; }
};

Tiling choose_tiling(const ir::Kernel& kernel, const Product& product, Lowering& lowering);

}  // namespace hagane::codegen::gpu
