#pragma once

#include <span>

#include "ir/graph.h"

namespace hagane::passes {

/// Makes one matmul of those that multiply the same few rows by different frozen weights, as for queries, keys and
/// values. Such products only stream their weights, and one long stream starts and ends once. Products of many rows are
/// left apart, to keep their epilogues. The graph must be simplified, and stays so.
ir::Graph join_matmuls(const ir::Graph& graph, std::span<const int> frozen);

}  // namespace hagane::passes
