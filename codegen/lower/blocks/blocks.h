// Users' block kernels. A value of one is a small tensor. The body becomes a sequence of stages, each a loop over one
// block: in vectors on a CPU, and across the threads on a GPU. What a stage needs is computed in its loop, unless an
// earlier stage has left it in scratch.
#pragma once

#include <span>

#include "codegen/lower/target.h"
#include "ir/callee.h"
#include "ir/kernel.h"
#include "ir/loop.h"

namespace hagane::codegen {

ir::loop::Function lower_blocks(const ir::Kernel& kernel, const Target& target, std::span<const int64_t> hints);
ir::loop::Function lower_blocks_for_gpu(const ir::Kernel& kernel, std::span<const int64_t> hints);

}  // namespace hagane::codegen
