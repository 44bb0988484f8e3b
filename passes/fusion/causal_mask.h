#pragma once

#include <optional>

#include "passes/fusion/matrix_chain.h"

namespace hagane::passes {

/// For a chain that masks each key past its query + d with minus infinity: that d, if those keys add nothing to any
/// of its sums and maxima, and nothing but its own matrices is stored for them.
std::optional<ir::Expr> find_causal_diagonal(const KernelGraph& graph, const MatrixChain& chain);

}  // namespace hagane::passes
