#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"

namespace hagane::passes {

struct Frozen {
  /// Inputs: the frozen ones. Outputs: the folded values. It has no symbols.
  ir::Graph once;
  /// Inputs: those listed in `kept_inputs`, then the folded values. It has the outputs and the updates.
  ir::Graph each_call;

  std::vector<int> kept_inputs;
};

/// Takes out of an optimised graph what depends on the `frozen` inputs alone: reordered filters, cast weights, a norm's
/// scale. Only what `pack_weights` has marked may be larger than the weights that it comes from. No rounding changes.
Frozen split_frozen(const ir::Graph& graph, std::span<const int> frozen);

}  // namespace hagane::passes
