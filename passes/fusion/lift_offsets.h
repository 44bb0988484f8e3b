#pragma once

#include "passes/fusion/kernel_graph.h"

namespace hagane::passes {

/// Lets kernels share their code where many differ only in where they start within their buffers, as the steps of an
/// unrolled loop over a tensor do. Each becomes a Bundle of one member, with a symbol for each such offset.
void lift_offsets(KernelGraph& graph);

}  // namespace hagane::passes
