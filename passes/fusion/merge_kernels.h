#pragma once

#include "passes/fusion/kernel_graph.h"

namespace hagane::passes {

/// Merges kernels that share a buffer, greedily by the memory traffic that this saves, and drops the stores that
/// nothing reads any more. Each kernel is left with the reasons why it did not merge with its producers.
void merge_kernels(KernelGraph& graph);

}  // namespace hagane::passes
