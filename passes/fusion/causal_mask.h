#pragma once

#include <optional>

#include "ir/kernel.h"

namespace hagane::passes {

/// For a softmax along the axis `key` that masks each key past `query` + d with minus infinity, and stores only its
/// weights at each point: that d. Those keys add nothing to any of its reductions, and their weights are zero.
std::optional<ir::Expr> find_causal_diagonal(const ir::Kernel& softmax, int query, int key);

}  // namespace hagane::passes
