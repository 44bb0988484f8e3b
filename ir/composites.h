#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"

namespace hagane::ir {

/// Appends the primitives that define a composite and gives its results. This one definition serves type inference,
/// the interpreter, higher derivatives and compilation. Throws an Error that names `origin` if the operands do not
/// suit.
std::vector<Value> expand(Graph& graph, Op op, std::span<const Value> operands, const Attributes& attributes,
                          const Origin& origin);

/// The graph in primitives alone, without dead nodes.
Graph expand_composites(const Graph& graph);

}  // namespace hagane::ir
