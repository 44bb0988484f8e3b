#pragma once

#include "passes/fusion/kernel_graph.h"

namespace hagane::passes {

/// For each buffer, the input in whose memory it should end up, or -1: an update, and the bases it is built on.
std::vector<int> find_destinations(const KernelGraph& graph);

/// Keeps the order of the kernels as far as it can, but holds one back while the memory it wants to write over has
/// other readers to come. One that writes an input also waits for those that can fail, so that an error leaves the
/// user's tensors as they were.
void order_kernels(KernelGraph& graph);

}  // namespace hagane::passes
