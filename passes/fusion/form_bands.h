#pragma once

#include "passes/fusion/kernel_graph.h"

namespace hagane::passes {

/// Finds attention and its backward pass, however they were spelled, as a MatrixChain. Its kernels become a Band over
/// blocks of queries, so memory grows with the length of a sequence and not with its square. The kernels must be in
/// their final order.
void form_bands(KernelGraph& graph);

}  // namespace hagane::passes
