// Norms with one weight and one bias for each channel.

#include <hagane/autograd.h>
#include <hagane/image_ops.h>
#include <hagane/ops.h>

#include "frontend/ops/autocast.h"
#include "frontend/ops/promotion.h"

namespace hagane {
namespace {

using namespace detail;
using ir::Op;
namespace attr = ir::attr;

Tensor per_channel(std::string_view role, const Tensor& given, double absent, const Tensor& input) {
  require_floats(input);
  if (input.dim() < 2) fail("the input needs a batch and channels, but is {}", describe(input));
  const ir::Shape shape = {shape_of(input)[1]};
  if (!given.defined()) return scalar_tensor(absent, input.dtype(), shape);
  if (!same_shape(shape_of(given), shape)) {
    fail("the {} {} does not have one element for each channel of {}", role, describe(given), describe(input));
  }
  return given;
}

void move_towards(const Tensor& running, const Tensor& observed, double momentum) {
  const NoGradGuard no_grad;
  if (running.defined()) running.copy_(momentum * observed + (1 - momentum) * running);
}

}  // namespace

Tensor batch_norm(const Tensor& input, const Tensor& running_mean, const Tensor& running_var, const Tensor& weight,
                  const Tensor& bias, bool training, double momentum, double eps, Location where) {
  const OpScope scope("batch_norm", where);
  const Tensor scale = per_channel("weight", weight, 1, input);
  const Tensor shift = per_channel("bias", bias, -0.0, input);
  const Tensor mean = per_channel("running mean", running_mean, 0, input);
  const Tensor variance = per_channel("running variance", running_var, 1, input);
  if (!training) {
    if (!running_mean.defined() || !running_var.defined()) fail("needs the running statistics unless it is training");
    return record(Op::BatchNormEval, {input, scale, shift, mean, variance}, {attr::kEpsilon(eps)});
  }
  if (input.numel() == input.size(1))
    fail("training needs more than one value for each channel of {}", describe(input));
  const std::vector<Tensor> results = record_all(Op::BatchNorm, {input, scale, shift}, {attr::kEpsilon(eps)});
  move_towards(running_mean, results[1], momentum);
  move_towards(running_var, results[3], momentum);
  return results[0];
}

Tensor group_norm(const Tensor& input, int64_t num_groups, const Tensor& weight, const Tensor& bias, double eps,
                  Location where) {
  const OpScope scope("group_norm", where);
  if (input.dim() >= 2) same_size(shape_of(input)[1], size_hint(shape_of(input)[1]));  // the groups must divide it
  const Tensor x = autocast_operand("group_norm", input);
  return record(Op::GroupNorm, {x, per_channel("weight", weight, 1, x), per_channel("bias", bias, -0.0, x)},
                {attr::kEpsilon(eps), attr::kGroups(num_groups)});
}

}  // namespace hagane
