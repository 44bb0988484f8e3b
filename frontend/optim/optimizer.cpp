#include <hagane/autograd.h>
#include <hagane/ops.h>
#include <hagane/optim.h>

#include <algorithm>
#include <set>

#include "frontend/core/devices.h"
#include "frontend/dispatch.h"
#include "frontend/distributed/shards.h"
#include "frontend/nn/state.h"

namespace hagane::optim {
namespace {

using detail::describe;
using detail::fail;
using detail::OpScope;

void require_learning_rate(const Scalar& lr) {
  const std::optional<ir::Literal> known = detail::known_value(lr);
  const bool valid = !known || known->cast(DType::Float64).real() >= 0;
  if (!valid) fail("the learning rate must be 0 or more, not {}", *known);
}

std::vector<Tensor> gradients_of(const std::vector<Tensor>& parameters) {
  std::vector<Tensor> gradients;
  for (const Tensor& parameter : parameters) {
    if (Tensor grad = parameter.grad(); grad.defined()) gradients.push_back(std::move(grad));
  }
  return gradients;
}

std::vector<Tensor> with_gradients(std::vector<Tensor> parameters) {
  std::erase_if(parameters, [](const Tensor& parameter) { return !parameter.grad().defined(); });
  return parameters;
}

/// Reading the count makes the compiled function being traced depend on it.
template <class Group>
std::span<const Group> observed(const std::vector<Group>& groups, const Setting& count) {
  return std::span(groups).first(count.get());
}

/// Runs `update`, which writes to `tensors`, and takes its writes back if `skip` is true. That fuses into a select.
void unless(const Tensor& skip, const std::vector<Tensor>& tensors, const std::function<void()>& update) {
  if (!skip.defined()) return update();
  std::vector<Tensor> before;
  for (const Tensor& tensor : tensors) before.push_back(tensor.clone());
  update();
  for (size_t i = 0; i < tensors.size(); ++i)
    tensors[i].copy_(where(skip.to(tensors[i].device()), before[i], tensors[i]));
}

}  // namespace

void Optimizer::add_group(std::vector<Tensor> parameters, Rule rule, Location where) {
  const OpScope scope("add_param_group", where);
  require_learning_rate(rule.lr);
  if (parameters.empty()) fail("the list of parameters is empty");
  std::set<const void*> seen;
  for (const Group& group : groups_) {
    for (const Tensor& parameter : group.parameters) seen.insert(detail::Access::impl(parameter).get());
  }

  Group group{.rule = std::move(rule), .parameters = std::move(parameters)};
  for (const Tensor& parameter : group.parameters) {
    const size_t position = group.state.size();
    if (!parameter.is_leaf()) fail("parameter {}, {}, is not a leaf", position, describe(parameter));
    if (!seen.insert(detail::Access::impl(parameter).get()).second) {
      fail("parameter {}, {}, is listed twice", position, describe(parameter));
    }
    std::vector<Tensor>& state = group.state.emplace_back(group.rule.state_names.size());
    for (Tensor& tensor : state) detail::follow_sharding(parameter, tensor = zeros_like(parameter));
  }
  const TensorOptions counters = {DType::Float64, group.parameters.front().device()};
  group.lr = full({}, group.rule.lr, counters);
  group.steps = zeros({group.parameters.size()}, counters);
  groups_.push_back(std::move(group));
  group_count_.set(std::ssize(groups_));
}

/// For parameters that have moved, or become shards, since the optimizer was made.
void Optimizer::Group::follow_parameters() const {
  const auto follow = [](const Tensor& parameter, const Tensor& tensor) {
    const Device device = detail::Access::impl(parameter)->storage->device;
    if (detail::Access::impl(tensor)->storage->device != device) detail::move_to(device, {tensor});
  };
  follow(parameters.front(), lr);
  follow(parameters.front(), steps);
  for (size_t i = 0; i < parameters.size(); ++i) {
    for (const Tensor& tensor : state[i]) {
      follow(parameters[i], tensor);
      detail::follow_sharding(parameters[i], tensor);
    }
  }
}

void Optimizer::Group::step(const Tensor& skip) const {
  follow_parameters();
  std::vector<size_t> active;
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (parameters[i].grad().defined()) active.push_back(i);
  }
  for (const size_t i : active) detail::require_averaged(parameters[i]);
  std::vector<double> increments(parameters.size());
  for (const size_t i : active) increments[i] = 1;
  std::vector<Tensor> factors;
  unless(skip, {steps}, [&] {
    if (active.size() == parameters.size()) {
      steps += 1;
    } else {
      steps += tensor(increments).to(steps.device());
    }
    factors = rule.factors(lr, steps);
  });

  for (const size_t i : active) {
    Update update{parameters[i], parameters[i].grad(), state[i], {}};
    for (const Tensor& factor : factors)
      update.factors.push_back((factor.dim() == 0 ? factor : factor[i]).to(parameters[i].device()));
    std::vector<Tensor> written = state[i];
    written.push_back(parameters[i]);
    unless(skip, written, [&] { rule.apply(update); });
  }
}

void Optimizer::step(Location where) {
  const OpScope scope("step", where);
  step_unless({});
}

std::vector<Tensor> Optimizer::gradients() const {
  std::vector<Tensor> all;
  for (const Group& group : observed(groups_, group_count_))
    std::ranges::move(gradients_of(group.parameters), std::back_inserter(all));
  return all;
}

void Optimizer::step_unless(const Tensor& skip) {
  const NoGradGuard no_grad;
  // Decay and the counts of steps do not depend on the gradients, so a failure behind those would not hold them back.
  synchronize();
  for (const Group& group : groups_) {
    for (const Tensor& grad : gradients_of(group.parameters)) report_failure(*detail::impl_of(grad).storage);
  }
  for (const Group& group : observed(groups_, group_count_)) group.step(skip);
  synchronize();
}

void Optimizer::zero_grad(bool set_to_none, Location where) {
  const OpScope scope("zero_grad", where);
  for (const Group& group : observed(groups_, group_count_)) detail::zero_gradients(group.parameters, set_to_none);
}

const Optimizer::Group& Optimizer::group_at(size_t index) const {
  if (index >= groups_.size()) fail("there is no group {} among {}", index, groups_.size());
  return groups_[index];
}

void Optimizer::set_lr(const Scalar& lr, std::optional<size_t> group, Location where) {
  const OpScope scope("set_lr", where);
  require_learning_rate(lr);
  for (const Group& each : groups_) each.follow_parameters();
  if (group) {
    group_at(*group).lr.fill_(lr);
  } else {
    for (const Group& each : observed(groups_, group_count_)) each.lr.fill_(lr);
  }
}

double Optimizer::lr(size_t group, Location where) const {
  const OpScope scope("lr", where);
  return group_at(group).lr.item<double>();
}

StateDict Optimizer::state_dict() const {
  const OpScope scope("state_dict", Location());
  StateDict tensors;
  size_t number = 0;
  for (size_t index = 0; index < groups_.size(); ++index) {
    const Group& group = groups_[index];
    group.follow_parameters();
    tensors.emplace(fmt::format("param_groups.{}.lr", index), group.lr);
    tensors.emplace(fmt::format("param_groups.{}.steps", index), group.steps);
    for (const std::vector<Tensor>& state : group.state) {
      for (size_t i = 0; i < state.size(); ++i) {
        tensors.emplace(fmt::format("state.{}.{}", number, group.rule.state_names[i]), state[i]);
      }
      ++number;
    }
  }
  return tensors;
}

void Optimizer::load_state_dict(const StateDict& state, Location where) {
  const OpScope scope("load_state_dict", where);
  detail::load_state(state_dict(), state, true);
}

Tensor clip_grad_norm_(const std::vector<Tensor>& parameters, const Scalar& max_norm, double norm_type,
                       Location where) {
  const OpScope scope("clip_grad_norm_", where);
  const NoGradGuard no_grad;
  const std::vector<Tensor> gradients = gradients_of(parameters);
  if (gradients.empty()) return zeros({});
  const std::vector<Tensor> owners = with_gradients(parameters);
  if (norm_type <= 0 && std::ranges::any_of(owners, detail::sharding_of))
    fail("the norm_type of shards must be above 0, not {}", norm_type);
  std::vector<Tensor> norms;
  for (const Tensor& grad : gradients) norms.push_back(norm(grad, norm_type).to(gradients.front().device()));
  Tensor total = norm(detail::stack_across_shards(norms, owners), norm_type);
  const Tensor factor = clamp_max(max_norm / (total + 1e-6), 1);
  for (const Tensor& grad : gradients) grad *= factor.to(grad.device());
  return total;
}

void clip_grad_value_(const std::vector<Tensor>& parameters, const Scalar& clip_value, Location where) {
  const OpScope scope("clip_grad_value_", where);
  const NoGradGuard no_grad;
  const Tensor bound = detail::scalar_tensor(clip_value, DType::Float64);
  for (const Tensor& grad : gradients_of(parameters)) grad.clamp_(-bound, bound);
}

}  // namespace hagane::optim
