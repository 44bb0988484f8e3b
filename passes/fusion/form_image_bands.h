#pragma once

#include "passes/fusion/kernel_graph.h"

namespace hagane::passes {

/// Makes each ImageChain whose images are too large for a core's cache a Band over blocks of rows. The wide images of
/// a separable convolution then never travel to memory, nor from one core to another. The kernels must be in their
/// final order, and the graph's own symbols end before `first_symbol`.
void form_image_bands(KernelGraph& graph, int first_symbol);

}  // namespace hagane::passes
