#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"

namespace hagane::autograd {

/// Appends the backward pass to `graph`, which makes it a joint graph. `tangents[i]` is the gradient at `outputs[i]`.
/// Gives the gradient at each of `targets`, which may be any values, or a null Value where none flows: gradients stop
/// at `detach` and at values that are not floating-point. New nodes carry the origin of the node they differentiate,
/// and can be differentiated in turn.
std::vector<ir::Value> differentiate(ir::Graph& graph, std::span<const ir::Value> outputs,
                                     std::span<const ir::Value> tangents, std::span<const ir::Value> targets);

}  // namespace hagane::autograd
