#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"

namespace hagane::passes {

/// The bytes in a row of each register tile that the target multiplies at full speed, the best first.
using PanelWidths = std::vector<int64_t>;

/// Lays out the fixed right operand of each matmul as [batch..., columns / T, depth, T], for a tile that is T wide, and
/// views that as the matrix it was. The matmul then reads it where it lies, from start to end.
///
/// The graph must be optimised. What is to be stored is marked by a `detach`, for `split_frozen`: simplifying the
/// result would undo the packing.
ir::Graph pack_weights(const ir::Graph& graph, std::span<const int> frozen, const PanelWidths& widths);

}  // namespace hagane::passes
