#pragma once

#include "codegen/lower/gpu/lowering.h"

namespace hagane::codegen::gpu {

/// Where several elements go to one place, the last one wins, as on a CPU. Those that are combined there, though, are
/// combined atomically and in any order, unless rows are short or many enough for a thread to take each in turn.
void lower_scatter(const ir::Kernel& kernel, Lowering& lowering);

}  // namespace hagane::codegen::gpu
