#pragma once

#include "passes/fusion/kernel_graph.h"
#include "passes/plan.h"

namespace hagane::passes {

/// Gives each owner of memory an address, and each kernel its own list of buffers and the launches it must wait for.
Plan place_buffers(KernelGraph graph, const std::vector<int>& owners);

}  // namespace hagane::passes
