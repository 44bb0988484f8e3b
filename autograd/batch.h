#pragma once

#include <vector>

#include "ir/graph.h"

namespace hagane::autograd {

/// The graph that does for `size` examples at once what `graph` does for one. The inputs that are `mapped`, and all the
/// outputs, get a leading axis of that size. What depends on no mapped input is still computed once.
ir::Graph batch(const ir::Graph& graph, const std::vector<bool>& mapped, const ir::Expr& size);

}  // namespace hagane::autograd
