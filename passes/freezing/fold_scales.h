#pragma once

#include <span>

#include "ir/graph.h"

namespace hagane::passes {

/// Moves the fixed scales and shifts of each channel that follow a convolution or a matmul, such as a batch norm's,
/// into its frozen weights and one bias. It leaves 16-bit floats alone, whose weights would be rounded coarsely.
ir::Graph fold_scales(const ir::Graph& graph, std::span<const int> frozen);

}  // namespace hagane::passes
