#pragma once

#include "ir/graph.h"

namespace hagane::passes {

/// Numbers values, folds constants, merges views and drops dead nodes, so that fusion sees each value once and in its
/// plainest form. Recording and differentiation can then be naive. Nodes keep their order, which is the schedule.
///
/// No rule changes a result's bits, NaN payloads aside, with one exception: small constant powers become products and
/// roots, as in eager PyTorch.
ir::Graph simplify(const ir::Graph& graph);

}  // namespace hagane::passes
