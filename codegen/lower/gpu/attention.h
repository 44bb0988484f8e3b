#pragma once

#include "codegen/lower/gpu/lowering.h"

namespace hagane::codegen::gpu {

/// Flash attention, forward or backward: the weights are computed a tile at a time, and never leave the registers.
void lower_attention(const ir::Kernel& kernel, Lowering& lowering);

}  // namespace hagane::codegen::gpu
