#pragma once

#include "passes/fusion/kernel_graph.h"

namespace hagane::passes {

/// Turns each reduction over small windows with a stride of 1, such as a depthwise convolution or a pool, into a map
/// that computes several neighbouring windows at a point. They then load their filter and their common elements once.
/// It comes after memory is shared, which takes a write in place to be one store.
void unroll_windows(KernelGraph& graph);

}  // namespace hagane::passes
