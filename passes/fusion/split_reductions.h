#pragma once

#include "passes/fusion/kernel_graph.h"

namespace hagane::passes {

/// Cuts each reduction with a few long rows into one kernel that reduces pieces of them in parallel and one that
/// combines the pieces. The pieces have a fixed size, so the result does not depend on the number of threads.
void split_reductions(KernelGraph& graph);

}  // namespace hagane::passes
