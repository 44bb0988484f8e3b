#pragma once

#include "frontend/core/executable.h"

namespace hagane::detail {

/// Runs a graph without symbols whose inputs are its first nodes. Programs are cached by the graph's structure: the
/// first is specialised, and when the structure comes back with other sizes or constants, those become arguments.
/// It needs an OpScope.
void run_cached(const ir::Graph& graph, Site site, std::vector<void*> inputs, std::vector<void*> outputs);

}  // namespace hagane::detail
