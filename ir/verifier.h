#pragma once

#include <span>

#include "ir/graph.h"

namespace hagane::ir {

/// Reports an internal error unless the graph is well formed: values are defined before they are used, types are what
/// the rules give, sizes mention only the graph's symbols, and the inputs, outputs and updates fit.
void verify(const Graph& graph);

/// Checks what the type rules cannot while sizes are symbolic: that at these values of the symbols no size is negative
/// or too large, every view stays inside its operand, and no `overwrite` writes a place twice. Compiled code takes all
/// that for granted, so call this before running a graph that came from outside. Throws an Error that names the node.
void check_sizes(const Graph& graph, std::span<const int64_t> symbols);

}  // namespace hagane::ir
