// At stages 0 and 1 a parameter gets gradients of two kinds: those that a ReductionNode has averaged on the way, and
// local ones, from a pass under `no_sync` or from a read outside the wrapper. One kind arrives at the parameter and the
// other at its inlet, so they stay apart through compiled functions too. The inlet takes the averaged kind at stage 0,
// and at stage 1 the local kind, which has not the shape of the shard.
//
// Both are added to the parameter's grad, and are kept nowhere else. Under DDP, averaging a grad again leaves what was
// averaged before as it is. At stage 1 a grad with local terms has a row for each rank. A backward pass outside
// `no_sync` ends by averaging the grads that have such terms. So a forward pass only chooses when its gradients travel,
// and no order of passes, exceptions and `zero_grad` can lose them. All of this needs an OpScope.
#pragma once

#include <hagane/module.h>

#include "frontend/core/tape.h"

namespace hagane::detail {

class ParallelModel;

/// Ends a backward pass for the wrapped models that it has reached, and leaves the other gradients in the list.
void take_gradients_of_wrapped_models(std::vector<SinkGradient>& gradients);

/// Averages what `no_sync` has kept back, if anything.
void average_collected(ParallelModel& model);

/// If the module is wrapped, drops its grads, and restarts its engine's count of micro-batches.
void drop_unfinished_batch(const nn::Module& module);

/// For `autograd::grad`, which would miss what arrives at the inlets of its inputs.
void require_no_wrapped_parameters(const std::vector<Tensor>& inputs, std::span<const Edge> edges);

}  // namespace hagane::detail
