// The update rules. They take their steps in the order that PyTorch does, and do in float64 what it does in Python.

#include <hagane/ops.h>
#include <hagane/optim.h>

#include <cmath>

#include "frontend/dispatch.h"

namespace hagane::optim {
namespace {

using detail::fail;
using detail::OpScope;

void require_not_negative(std::string_view name, double value) {
  if (std::isnan(value) || value < 0) fail("{} must be 0 or more, not {}", name, value);
}

}  // namespace

SGD::SGD(std::vector<Tensor> parameters, const SGDOptions& options, Location where) {
  const OpScope scope("SGD", where);
  add_param_group(std::move(parameters), options);
}

void SGD::add_param_group(std::vector<Tensor> parameters, const SGDOptions& options, Location where) {
  const OpScope scope("add_param_group", where);
  require_not_negative("momentum", options.momentum);
  require_not_negative("weight_decay", options.weight_decay);
  if (options.nesterov && (options.momentum == 0 || options.dampening != 0)) {
    fail("nesterov needs momentum and no dampening, but they are {} and {}", options.momentum, options.dampening);
  }

  Rule rule{.lr = options.lr};
  if (options.momentum != 0) rule.state_names = {"momentum_buffer"};
  rule.factors = [options](const Tensor& lr, const Tensor& steps) -> std::vector<Tensor> {
    // The first gradient becomes the buffer as it is.
    return {-lr, full_like(steps, 1 - options.dampening).masked_fill(steps == 1, 1)};
  };
  rule.apply = [options](const Update& update) {
    const Tensor& step_size = update.factors[0];
    const Tensor& undamped = update.factors[1];
    Tensor direction = update.grad;
    if (options.weight_decay != 0) direction = add(direction, update.parameter, options.weight_decay);
    if (options.momentum != 0) {
      const Tensor buffer = update.state[0].mul_(options.momentum).add_(direction, undamped);
      direction = options.nesterov ? add(direction, buffer, options.momentum) : buffer;
    }
    update.parameter.add_(direction, step_size);
  };
  add_group(std::move(parameters), std::move(rule));
}

Adam::Adam(std::vector<Tensor> parameters, const AdamOptions& options, Location where) {
  const OpScope scope("Adam", where);
  add_param_group(std::move(parameters), options);
}

AdamW::AdamW(std::vector<Tensor> parameters, const AdamOptions& options, Location where) : Adam(DecoupledDecay()) {
  const OpScope scope("AdamW", where);
  add_param_group(std::move(parameters), options);
}

void Adam::add_param_group(std::vector<Tensor> parameters, const AdamOptions& options, Location where) {
  const OpScope scope("add_param_group", where);
  const double decay = options.weight_decay.value_or(decoupled_ ? 0.01 : 0);
  require_not_negative("weight_decay", decay);
  require_not_negative("eps", options.eps);
  for (const double beta : options.betas) {
    require_not_negative("a beta", beta);
    if (beta >= 1) fail("a beta must be below 1, not {}", beta);
  }

  Rule rule{.lr = options.lr, .state_names = {"exp_avg", "exp_avg_sq"}};
  rule.factors = [betas = options.betas, decay](const Tensor& lr, const Tensor& steps) -> std::vector<Tensor> {
    return {-lr / (1 - pow(betas[0], steps)), sqrt(1 - pow(betas[1], steps)), 1 - lr * decay};
  };
  rule.apply = [options, decay, decoupled = decoupled_](const Update& update) {
    const Tensor& step_size = update.factors[0];
    const Tensor& correction = update.factors[1];
    const Tensor& shrinkage = update.factors[2];
    const auto [beta1, beta2] = options.betas;
    Tensor grad = update.grad;
    if (decay != 0 && decoupled) update.parameter *= shrinkage;
    if (decay != 0 && !decoupled) grad = add(grad, update.parameter, decay);
    const Tensor average = update.state[0].lerp_(grad, 1 - beta1);
    const Tensor average_square = update.state[1].mul_(beta2).addcmul_(grad, grad, 1 - beta2);
    update.parameter.addcdiv_(average, sqrt(average_square) / correction + options.eps, step_size);
  };
  add_group(std::move(parameters), std::move(rule));
}

}  // namespace hagane::optim
