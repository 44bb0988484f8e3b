#pragma once

#include <span>

#include "ir/graph.h"

namespace hagane::passes {

/// Makes the backward half of a joint graph compute again what the forward half has computed inside a checkpoint.
/// `checkpoints` has a number for each node: that of its checkpoint, or 0. What another checkpoint starts from is
/// not repeated. Repeats read all else through barriers, seeds too, so random numbers come out the same.
ir::Graph recompute_checkpoints(const ir::Graph& joint, int primal_outputs, std::span<const int> checkpoints);

}  // namespace hagane::passes
