#pragma once

#include "codegen/lower/gpu/lowering.h"

namespace hagane::codegen::gpu {

/// Lowers a matmul or a convolution: to tiles, to a call of cuBLASLt, or, if it is thin, to a plain sum of products.
void lower_contraction(const ir::Kernel& kernel, Lowering& lowering);

}  // namespace hagane::codegen::gpu
