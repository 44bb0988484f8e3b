#pragma once

#include <span>

#include "ir/graph.h"

namespace hagane::ir {

/// What `graph` computes, on the inputs of `frame`, which has nothing else. Its input i is the frame's `positions[i]`.
Graph onto_inputs(const Graph& graph, Graph frame, std::span<const int> positions);

}  // namespace hagane::ir
