#pragma once

#include "ir/graph.h"

namespace hagane::detail {

struct PartialBackward {
  ir::Graph graph;
  std::vector<bool> is_reached;  // for each output; the others are zeros
};

/// The backward graph for when only some of its tangents, which are its last inputs, are given. Zeros in place of the
/// others would not do: a zero times an infinite derivative is NaN.
PartialBackward without_missing_tangents(const ir::Graph& backward, const std::vector<bool>& is_given);

}  // namespace hagane::detail
