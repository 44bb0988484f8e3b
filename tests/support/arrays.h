#pragma once

#include <span>
#include <vector>

#include "ir/array.h"
#include "ir/graph.h"

namespace hagane::testing {

ir::Array make_array(DType dtype, const ir::Sizes& sizes, const std::vector<double>& elements);
std::vector<double> elements_of(const ir::Array& array);

/// Floats drawn evenly from [low, high), cast to the dtype.
ir::Array uniform_array(DType dtype, const ir::Sizes& sizes, uint64_t seed, double low = -2, double high = 2);

/// A value for each input. The seed decides between small multiples of a quarter, whose sums are exact in any order,
/// and arbitrary numbers; and whether to mix in NaN, infinities, signed zeros, subnormals and extreme integers.
std::vector<ir::Array> random_inputs(const ir::Graph& graph, std::span<const int64_t> symbols, uint64_t seed);

/// The interpreter's outputs, followed by the inputs as the graph leaves them.
std::vector<ir::Array> run_interpreted(const ir::Graph& graph, std::vector<ir::Array> inputs,
                                       std::span<const int64_t> symbols = {});

}  // namespace hagane::testing
