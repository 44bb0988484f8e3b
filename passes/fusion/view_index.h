#pragma once

#include "ir/graph.h"
#include "ir/position.h"

/// Views as index functions.
namespace hagane::passes {

/// Which element of its operand a view has at `position`.
ir::Position look_through(const ir::Graph& graph, const ir::Node& view, const ir::Position& position);

/// Whether `index` moves by a fixed stride along each axis.
bool is_affine(const ir::Expr& index);

/// The value that has the same elements in the same order, and is not a reshape.
ir::NodeId under_reshapes(const ir::Graph& graph, ir::Value value);

}  // namespace hagane::passes
