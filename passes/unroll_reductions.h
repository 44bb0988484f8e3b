#pragma once

#include "ir/graph.h"

namespace hagane::passes {

/// Spells out reductions over a handful of elements, such as a dot product in three dimensions or a 2 by 2 pool. They
/// are then pointwise: they fuse with what follows, and the vectors run across them. The graph must be simplified, and
/// stays so.
ir::Graph unroll_reductions(const ir::Graph& graph);

}  // namespace hagane::passes
