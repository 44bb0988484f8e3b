#pragma once

#include "ir/graph.h"

namespace hagane::passes {

/// Turns the attentions, forward and backward, that a GPU has a kernel for into one flash node for each result, and
/// expands all other composites.
ir::Graph expand_all_but_attention(const ir::Graph& graph);

/// Gives each result of a flash attention the order of axes that a reader asks for, so that putting the heads side by
/// side again takes no copy. The graph must be simplified, and stays so.
ir::Graph lay_out_attention(const ir::Graph& graph);

}  // namespace hagane::passes
