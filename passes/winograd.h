#pragma once

#include <functional>
#include <span>

#include "ir/term.h"

namespace hagane::passes {

/// Gives the side of the tiles of outputs for a convolution, 4 or 2. Any other number leaves it as it is.
using WinogradTiles = std::function<int64_t(const ir::Graph& graph, const ir::Term& convolution)>;

/// Turns float32 convolutions with 3 by 3 filters and a stride of 1 into Winograd's F(4x4, 3x3) or F(2x2, 3x3): a
/// transform of each tile of the image, one batched matmul with transformed filters, and a transform back. They take 4
/// or 2.25 times fewer multiplications, and 4 or 1.8 times the weights.
ir::Graph use_winograd(const ir::Graph& graph, const WinogradTiles& tiles);

/// For those whose filters are frozen, and so transformed once, where that is estimated to be faster.
ir::Graph use_winograd_if_frozen(const ir::Graph& graph, std::span<const int> frozen);

}  // namespace hagane::passes
