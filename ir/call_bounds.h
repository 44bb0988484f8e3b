// Error bounds through branches, loops and block kernels. With error_bounds.cpp, it recurses through their regions.
#pragma once

#include "ir/error_bounds.h"

namespace hagane::ir {

/// The result of an `invoke`. Where rounding could have changed a condition or an address, it may be anything.
Bounded bound_invoke(const Node& node, std::span<const Bounded* const> operands, std::span<const int64_t> symbols,
                     Latitude latitude);

// These two are error_bounds.cpp's.
Bounded bound_node(const Node& node, std::span<const Bounded* const> operands, std::span<const int64_t> symbols,
                   Latitude latitude);
std::vector<Bounded> bound_graph(const Graph& graph, std::vector<Bounded> inputs, std::span<const int64_t> symbols,
                                 Latitude latitude);

}  // namespace hagane::ir
