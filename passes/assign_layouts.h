#pragma once

#include "ir/graph.h"

namespace hagane::passes {

/// Computes each connected region of elementwise ops in the order of axes that most of its neighbours use. A value
/// lies in memory in the order of its axes, so this is what keeps the images between two convolutions channels-last,
/// and what spares the transposition on either side. The graph must be simplified, and stays so.
ir::Graph assign_layouts(const ir::Graph& graph);

}  // namespace hagane::passes
