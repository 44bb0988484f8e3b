#pragma once

#include <map>
#include <vector>

#include "ir/graph.h"
#include "ir/position.h"

namespace hagane::passes {

/// The flash nodes that one kernel computes.
struct AttentionGroup {
  struct Result {
    ir::NodeId node;
    ir::Expr element;  // in the row-major order of the result as the plain op gives it
    ir::Expr place;    // in its buffer, or in that of the concatenation
  };

  ir::Shape domain;                    // as `Kernel::Kind::Attention` has it
  std::vector<ir::Position> operands;  // where each is read
  std::vector<Result> results;
  /// A concatenation of just these results, which nothing else reads: the gradient of a joint projection.
  ir::NodeId concat = -1;
};

/// Each under its first node.
std::map<ir::NodeId, AttentionGroup> group_attention(const ir::Graph& graph);

}  // namespace hagane::passes
