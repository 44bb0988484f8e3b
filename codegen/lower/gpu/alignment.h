#pragma once

#include <optional>
#include <span>

#include "ir/kernel.h"

namespace hagane::codegen::gpu {

/// A kernel as it is at those sizes that let it move whole vectors.
struct AlignedKernel {
  ir::Kernel kernel;   // each symbol that matters is written as a multiple, so that alignment can be proved
  ir::Expr condition;  // 1 at those sizes, and else 0
};

/// Nothing if no symbol has a say in the alignment, or if the hints are not among those sizes.
std::optional<AlignedKernel> assume_aligned(const ir::Kernel& kernel, std::span<const int64_t> hints);

}  // namespace hagane::codegen::gpu
