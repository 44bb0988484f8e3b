#pragma once

#include "ir/graph.h"

namespace hagane::passes {

/// Moves each large `input += value` to right after the value. Gradients are accumulated once a backward pass has
/// ended, and until then each would wait in memory of its own.
ir::Graph accumulate_early(const ir::Graph& graph);

}  // namespace hagane::passes
