#include "frontend/distributed/averaging.h"

#include <hagane/autograd.h>
#include <hagane/ops.h>

#include <ranges>

#include "frontend/compile/trace.h"
#include "frontend/core/grads.h"
#include "frontend/core/substitution.h"
#include "frontend/distributed/parallel_model.h"
#include "frontend/distributed/reduction_node.h"
#include "frontend/distributed/shards.h"

namespace hagane::detail {
namespace {

using Parameter = ParallelModel::Parameter;
using Parameters = std::unordered_set<const Parameter*>;

/// That of the real tensor, if the sink is an input of the trace.
const Base* real_base(const Sink& sink) {
  const std::shared_ptr<Base> base = sink.base.lock();
  const Trace* const trace = context().trace;
  return base && base->input >= 0 && trace != nullptr ? trace->inputs[base->input].real->base.get() : base.get();
}

/// Null for an inlet that does not exist.
const Base* real_base(const Tensor& leaf) { return Access::impl(leaf) ? Access::impl(leaf)->base.get() : nullptr; }

bool has_rows(const Tensor& grad) { return grad.defined() && grad.dim() == 2; }

void add_averaged(const ParallelModel& model, const Parameter& parameter, const Variable& gradient) {
  const Tensor grad = parameter.tensor.grad();
  if (model.stage == 0 || !has_rows(grad)) return accumulate(*impl_of(parameter.tensor).base, gradient);
  grad[model.group.rank()].add_(make_tensor(gradient, {0}, model.device) * model.group.size());
}

void add_local(const ParallelModel& model, const Parameter& parameter, const Variable& gradient) {
  Base& base = *impl_of(parameter.tensor).base;
  if (model.stage == 0) return accumulate(base, gradient);
  const Tensor whole = make_tensor(gradient, identity_order(gradient.type().rank()), model.device);
  const Variable rows = read(impl_of(rows_of_shards(whole, model.group)));
  const Tensor old = parameter.tensor.grad();
  if (has_rows(old)) return accumulate(base, rows);
  replace_grad(base, Access::impl(make_tensor(rows, {0, 1}, model.device)));
  if (old.defined()) add_averaged(model, parameter, read(impl_of(old)));
}

/// `fresh` have had local gradients in this pass.
void average_unit(const ParallelModel& model, const ParallelModel::Unit& unit, const Parameters& fresh,
                  bool has_collected) {
  const auto owes = [&](const Parameter& parameter) {
    if (fresh.contains(&parameter)) return true;
    return has_collected && (model.stage == 0 ? parameter.tensor.grad().defined() : has_rows(parameter.tensor.grad()));
  };
  if (std::ranges::none_of(unit.parameters, owes)) return;
  std::vector<const Parameter*> members;
  std::vector<Variable> gradients;
  std::vector<GradientRoute> routes;
  for (const Parameter& parameter : unit.parameters) {
    const Tensor& tensor = parameter.tensor;
    if (!owes(parameter)) {
      if (!model.finds_unused || !tensor.requires_grad()) continue;
      add_local(model, parameter, {make_constant({tensor.dtype(), 0}, parameter.shape)});
    }
    members.push_back(&parameter);
    gradients.push_back(read(impl_of(tensor.grad())));
    routes.push_back({parameter.tag, {model.reduce_dtype(parameter), gradients.back().type().shape}, type_of(tensor)});
  }
  average(gradients, routes, model.reduction(), model.device);
  for (size_t i = 0; i < members.size(); ++i) {
    const Tensor& tensor = members[i]->tensor;
    if (model.stage == 0) {
      write(impl_of(tensor.grad()), gradients[i]);
    } else {
      tensor.set_grad(make_tensor(gradients[i], {0}, model.device));
    }
  }
}

void average_local_terms(ParallelModel& model, const Parameters& fresh) {
  const bool has_collected = model.has_collected.get() != 0;
  const ScopedValue blamed(context().origin, model.origin);
  for (const ParallelModel::Unit& unit : model.units | std::views::reverse)
    average_unit(model, unit, fresh, has_collected);
  model.has_collected.set(0);
}

/// It leaves null values in place of the gradients that it takes.
void receive(ParallelModel& model, const std::unordered_map<const Base*, Variable*>& arrivals) {
  const auto take = [&](const Tensor& leaf) {
    const auto found = arrivals.find(real_base(leaf));
    return found != arrivals.end() ? std::exchange(*found->second, {}) : Variable{};
  };
  bool is_reached = false;
  Parameters fresh;
  for (const ParallelModel::Unit& unit : model.units) {
    for (const Parameter& parameter : unit.parameters) {
      const Variable direct = take(parameter.tensor);
      const Variable through_inlet = take(parameter.inlet);
      if ((!direct.value && !through_inlet.value) || !parameter.tensor.requires_grad()) continue;
      refuse_create_graph();
      if (through_inlet.value && parameter.has_hooks())
        fail("a parameter of a wrapped model has got a hook after the forward pass; register it before");
      is_reached = true;
      const auto [averaged, local] =
          model.stage == 0 ? std::pair(through_inlet, direct) : std::pair(direct, through_inlet);
      if (averaged.value) add_averaged(model, parameter, averaged);
      if (!local.value) continue;
      add_local(model, parameter, local);
      fresh.insert(&parameter);
    }
  }
  if (!is_reached) return;
  if (model.syncs() || model.is_average_due.get() != 0) {
    average_local_terms(model, fresh);
    model.is_average_due.set(0);
  } else if (!fresh.empty()) {
    model.has_collected.set(1);
  }
}

}  // namespace

void take_gradients_of_wrapped_models(std::vector<SinkGradient>& gradients) {
  if (ParallelModel::all().empty()) return;
  const Substitution::Pause pause;
  std::unordered_map<const Base*, Variable*> arrivals;
  for (auto& [sink, gradient] : gradients) {
    if (const Base* const base = real_base(*sink)) arrivals[base] = &gradient;
  }
  // Of two wrappers of one parameter, the newer has it.
  for (ParallelModel* const model : std::vector(ParallelModel::all().rbegin(), ParallelModel::all().rend())) {
    if (model->stage < 2) receive(*model, arrivals);
  }
  std::erase_if(gradients, [](const SinkGradient& it) { return !it.gradient.value; });
}

void average_collected(ParallelModel& model) {
  const Substitution::Pause pause;
  const NoGradGuard no_grad;
  if (model.stage < 2) average_local_terms(model, {});
}

void drop_unfinished_batch(const nn::Module& module) {
  const std::vector<Tensor> parameters = module.parameters();
  for (ParallelModel* const model : ParallelModel::all()) {
    const auto is_wrapped = [&](const Tensor& tensor) { return model->places.contains(Access::impl(tensor).get()); };
    if (std::ranges::none_of(parameters, is_wrapped)) continue;
    for (const ParallelModel::Unit& unit : model->units) {
      for (const Parameter& parameter : unit.parameters) parameter.tensor.set_grad({});
    }
    model->has_collected.set(0);
    model->set_micro_step(0);
  }
}

void require_no_wrapped_parameters(const std::vector<Tensor>& inputs, std::span<const Edge> edges) {
  if (ParallelModel::all().empty() || Substitution::is_active()) return;
  std::unordered_set<const Base*> reached;
  for (TapeNode* const node : reachable_nodes(edges)) {
    if (const Sink* const sink = as_sink(*node)) reached.insert(real_base(*sink));
  }
  reached.erase(nullptr);
  for (const ParallelModel* const model : ParallelModel::all()) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      const auto found = model->places.find(Access::impl(inputs[i]).get());
      if (found == model->places.end()) continue;
      const auto [unit, position] = found->second;
      if (reached.contains(real_base(model->units[unit].parameters[position].inlet)))
        fail("input {} is a parameter of a wrapped model, whose gradients only backward() gives", i);
    }
  }
}

}  // namespace hagane::detail
