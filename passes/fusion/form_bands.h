#pragma once

#include "passes/fusion/kernel_graph.h"

namespace hagane::passes {

/// Finds attention, however it was spelled: a contraction whose rows are reduced and then multiplied again. The three
/// become a Band over blocks of those rows, so memory grows with the length of a sequence and not with its square.
/// The kernels must be in their final order.
void form_bands(KernelGraph& graph);

}  // namespace hagane::passes
