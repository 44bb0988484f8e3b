#pragma once

#include "passes/fusion/kernel_graph.h"

namespace hagane::passes {

/// Keeps in 16 bits each float32 intermediate that only ever holds widened 16-bit values, such as the rearranged
/// factors of a convolution. Likewise in 8 bits each int32 of widened bytes. That saves traffic, and shows a
/// contraction that it may use instructions for narrow factors.
void narrow_buffers(KernelGraph& graph);

}  // namespace hagane::passes
