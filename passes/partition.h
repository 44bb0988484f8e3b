#pragma once

#include <vector>

#include "ir/graph.h"

namespace hagane::passes {

struct Partition {
  /// Inputs: the joint graph's primal ones. Outputs: its primal ones, then `saved_values` more. It has the updates.
  ir::Graph forward;
  /// Inputs: the forward inputs listed in `saved_inputs`, then the saved values, then the tangents.
  /// Outputs: the joint graph's remaining ones.
  ir::Graph backward;

  std::vector<int> saved_inputs;  // never one that the forward graph updates: its old value is saved as a copy
  int saved_values = 0;
};

/// Splits an optimised joint graph so that the fewest bytes stay alive from forward to backward. Fusible values are
/// recomputed, since inside a fused kernel that costs less than loading them. The first `primal_inputs` inputs and
/// `primal_outputs` outputs belong to the forward graph. Both halves keep all the symbols.
Partition partition_by_min_cut(const ir::Graph& joint, int primal_inputs, int primal_outputs);

}  // namespace hagane::passes
