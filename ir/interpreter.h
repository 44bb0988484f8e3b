// The plain, slow definition of each primitive, which everything else is held against. Sums, products and matmuls of
// floats accumulate in float64, so they stand for no particular order of summation.
#pragma once

#include <span>
#include <vector>

#include "ir/array.h"
#include "ir/graph.h"

namespace hagane::ir {

/// Runs a graph, which may hold composites, and gives its outputs. Inputs that it updates are written last, and not at
/// all if it throws. As in compiled code, nodes that no result depends on do not run and so cannot fail.
std::vector<Array> interpret(const Graph& graph, std::span<Array> inputs, std::span<const int64_t> symbols = {});

/// The result of one primitive other than `input`.
Array interpret(const Node& node, std::span<const Array* const> operands, std::span<const int64_t> symbols);

}  // namespace hagane::ir
