#pragma once

#include <vector>

#include "ir/graph.h"

namespace hagane::passes {

/// Finds the concats whose parts have one shape and share pointwise work that nothing else reads, as the outputs of a
/// butterfly do. One kernel stores all their parts, so that what they share stays in registers.
///
/// Says for each node whether it is such a concat, or a pointwise op that serves only one.
std::vector<bool> find_joint_concats(const ir::Graph& graph);

}  // namespace hagane::passes
