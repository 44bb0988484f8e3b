#pragma once

#include "passes/fusion/kernel_graph.h"

namespace hagane::passes {

/// Takes the kernels out of SSA form. Gives for each buffer the one that owns its memory: a kernel writes over what it
/// is the last to read, and an update over its input. Where that is unsafe, kernels that copy are added.
std::vector<int> share_memory(KernelGraph& graph);

}  // namespace hagane::passes
