#pragma once

#include "frontend/core/tape.h"
#include "ir/graph.h"

namespace hagane::detail {

/// For each of the leading nodes of a graph, its results if they are known.
using Known = std::vector<std::vector<Variable>>;

struct Replay {
  /// Told of each known value that is used.
  std::function<void(ir::Value)> on_read = [](ir::Value) {};
  /// What a new node and its operands give.
  std::function<std::vector<Variable>(const Value& first, const std::vector<Variable>& operands)> finish = put_on_tape;
};

/// Records what `wanted`, which may be null, need of a graph. Its inputs have to be known.
std::vector<Variable> record_graph(const ir::Graph& graph, Known known, std::span<const ir::Value> wanted,
                                   const Replay& replay = {});

}  // namespace hagane::detail
