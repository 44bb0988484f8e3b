#pragma once

#include "ir/graph.h"
#include "passes/fusion/kernel_graph.h"

namespace hagane::passes {

/// The Call for an `invoke` whose operands are in these buffers. It adds one buffer for each result of the callee.
ir::Kernel call_kernel(const ir::Node& invoke, const std::vector<int>& operands, KernelGraph& graph);

}  // namespace hagane::passes
