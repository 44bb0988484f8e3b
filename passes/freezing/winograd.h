#pragma once

#include <span>

#include "ir/graph.h"

namespace hagane::passes {

/// Turns float32 convolutions with frozen 3 by 3 filters and a stride of 1 into Winograd's F(4x4, 3x3) or F(2x2, 3x3),
/// where that is estimated to be faster: a transform of each tile of the image, one batched matmul with transformed
/// filters, and a transform back. They take 4 or 2.25 times fewer multiplications, and 4 or 1.8 times the weights.
ir::Graph use_winograd(const ir::Graph& graph, std::span<const int> frozen);

}  // namespace hagane::passes
