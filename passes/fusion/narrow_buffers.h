#pragma once

#include "passes/fusion/kernel_graph.h"

namespace hagane::passes {

/// Keeps in 16 bits each float32 intermediate that only ever holds widened 16-bit values, such as the rearranged
/// factors of a convolution. That halves its traffic, and shows a contraction that tensor cores can multiply it.
void narrow_buffers(KernelGraph& graph);

}  // namespace hagane::passes
