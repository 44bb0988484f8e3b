#pragma once

#include <vector>

#include "passes/fusion/kernel_graph.h"

namespace hagane::passes {

/// Horizontal fusion: independent maps that do the same to different buffers, as those of an optimizer do, become the
/// members of a Bundle. They move up to the first of them, and all get the same body. `owners` is what `share_memory`
/// gave.
void form_bundles(KernelGraph& graph, const std::vector<int>& owners);

}  // namespace hagane::passes
