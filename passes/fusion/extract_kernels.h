#pragma once

#include "ir/graph.h"
#include "passes/fusion/kernel_graph.h"

namespace hagane::passes {

/// Gives each realized node a kernel, with the nodes between it and other realized ones inlined.
KernelGraph extract_kernels(const ir::Graph& graph, const std::vector<bool>& realized);

}  // namespace hagane::passes
