// Tensor's members for autograd, and `grad`.

#include <hagane/autograd.h>

#include "frontend/anomaly/checks.h"
#include "frontend/compile/trace.h"
#include "frontend/core/addressing.h"
#include "frontend/core/devices.h"
#include "frontend/core/enclosure.h"
#include "frontend/core/grads.h"
#include "frontend/core/substitution.h"
#include "frontend/distributed/averaging.h"
#include "frontend/distributed/shards.h"

namespace hagane {
namespace detail {
namespace {

void guard_history(const TensorImpl& tensor) {
  if (Trace* trace = context().trace) trace->guard_history(*tensor.base);
}

const std::shared_ptr<TensorImpl>& grad_of(Base& base) {
  if (Trace* trace = context().trace) trace->before_reading_grad(base);
  return base.grad;
}

/// A trace can hold a backward pass only if that ends at the trace's inputs. One for `grad` does, unless it goes
/// through an input that has a history on its way to another, or meets the hooks of such an input.
void break_if_gradients_leave_trace(std::span<const Edge> edges, const std::vector<Tensor>* targets = nullptr) {
  Trace* trace = context().trace;
  if (trace == nullptr) return;
  for (TapeNode* node : reachable_nodes(edges)) {
    const Sink* sink = as_sink(*node);
    if (sink == nullptr) continue;
    const auto may_lie_beyond = [&](const Tensor& target) {
      const std::shared_ptr<Base>& base = impl_of(target).base;
      if (base->input < 0 || base != sink->base.lock()) return base->input >= 0;
      return history_of(*trace->inputs[base->input].real).hooks != 0;
    };
    if (trace->has_earlier_history(*sink) && (targets == nullptr || std::ranges::any_of(*targets, may_lie_beyond)))
      return break_graph("backward reaches a tensor that was computed outside the function");
  }
}

/// Where a backward pass starts from `output`.
Edge start_at(const Tensor& output, const Tensor& gradient) {
  if (!output.requires_grad()) fail("{} does not require grad", describe(output));
  if (!gradient.defined() && !same_size(ir::element_count(shape_of(output)), 1)) {
    fail("{} has more than one element, so it needs a gradient", describe(output));
  }
  if (gradient.defined() && !same_shape(shape_of(gradient), shape_of(output))) {
    fail("{} cannot be the gradient of {}", describe(gradient), describe(output));
  }
  if (gradient.defined()) require_usable_on(output.device(), impl_of(gradient));
  const ScopedValue taping(context().grad_enabled, true);
  return read(impl_of(output)).edge;
}

Variable first_gradient(const Tensor& output, const Tensor& gradient) {
  const ir::TensorType type = {output.dtype(), impl_of(output).layout->sizes};
  return gradient.defined() ? as_gradient(gradient, type)
                            : Variable{make_constant(ir::Literal(type.dtype, 1), type.shape)};
}

/// Whatever has the tensor's grad, or null.
Base* holder_of_grad(const TensorImpl& tensor) { return tensor.is_view ? tensor.retained.get() : tensor.base.get(); }

}  // namespace

void replace_grad(Base& base, std::shared_ptr<TensorImpl> grad) {
  require_made_here(base.enclosure, "the grad of a tensor from outside is set");
  if (Trace* trace = context().trace) trace->before_replacing_grad(base);
  base.grad = std::move(grad);
}

void accumulate(Base& base, const Variable& gradient) {
  const std::shared_ptr<TensorImpl> grad = grad_of(base);
  const Variable sum = grad ? apply(ir::Op::Add, {crop(read(*grad), gradient.type().shape), gradient}) : gradient;
  if (grad && !context().grad_enabled && !grad->base->edge) return write(*grad, sum);
  replace_grad(base, Access::impl(make_tensor(with_own_edge(sum), memory_order(*base.layout), base.device)));
}

Edge own_edge(const Tensor& tensor) {
  const TensorImpl& self = impl_of(tensor);
  guard_history(self);
  if (is_bypassed(self))
    fail("{} is a view that has been viewed again in a way that its gradient cannot follow; use a clone",
         describe(tensor));
  const ScopedValue taping(context().grad_enabled, true);
  return self.is_view ? read(self).edge : self.base->edge;
}

Variable as_gradient(const Tensor& gradient, const ir::TensorType& type) {
  if (!same_shape(shape_of(gradient), type.shape))
    fail("{} cannot be the gradient of {}{}", describe(gradient), type.dtype, describe(type.shape));
  const Variable converted = read(impl_of(gradient.to(type.dtype)));
  return crop(converted, simplified_shape(type.shape));
}

}  // namespace detail

using detail::describe;
using detail::fail;
using detail::holder_of_grad;
using detail::impl_of;
using detail::OpScope;
using detail::TensorImpl;

bool Tensor::requires_grad() const { return static_cast<bool>(impl_of(*this).base->edge); }

bool Tensor::is_leaf() const {
  const TensorImpl& self = impl_of(*this);
  if (!self.base->edge) return true;
  detail::guard_history(self);
  return self.base->is_leaf && !self.is_view;
}

Tensor Tensor::requires_grad_(bool requires_grad, Location where) const {
  const OpScope scope("requires_grad_", where);
  if (requires_grad == this->requires_grad()) return *this;
  if (!is_floating_point(dtype())) fail("only floating-point tensors can require grad, not {}", describe(*this));
  detail::require_made_here(impl_of(*this).base->enclosure, "requires_grad is changed on a tensor from outside");
  if (!is_leaf()) fail("only a leaf can stop requiring grad; use detach()");
  if (const detail::Trace* trace = detail::context().trace; trace != nullptr && trace->is_input(impl_of(*this))) {
    detail::break_graph("requires_grad is changed on a tensor from outside the function");
  }

  TensorImpl& self = impl_of(*this);
  if (self.is_view) {
    self.base = make_base(self.layout);
    self.is_view = false;
    self.anchor = nullptr;
    self.anchor_history = nullptr;
    self.steps.clear();
  }
  std::swap(self.base->edge, self.base->idle_sink);
  if (requires_grad && !self.base->edge) self.base->edge = {std::make_shared<detail::Sink>(self.base)};
  if (requires_grad && detail::sharding_of(*this) != nullptr) self.base->edge.node->spread = detail::Spread::Shards;
  self.base->is_leaf = requires_grad;
  self.base->device = self.storage->device;
  return *this;
}

Tensor Tensor::grad(Location where) const {
  const OpScope scope("grad", where);
  const detail::Substitution::Pause pause;
  const TensorImpl& self = impl_of(*this);
  detail::guard_history(self);
  detail::Base* holder = holder_of_grad(self);
  return holder == nullptr ? Tensor() : detail::Access::wrap(detail::grad_of(*holder));
}

void Tensor::set_grad(const Tensor& grad, Location where) const {
  const OpScope scope("set_grad", where);
  const detail::Substitution::Pause pause;
  const TensorImpl& self = impl_of(*this);
  detail::guard_history(self);
  if (!grad.defined()) {
    if (detail::Base* holder = holder_of_grad(self)) detail::replace_grad(*holder, nullptr);
    return;
  }
  if (self.is_view) fail("a view has no gradient of its own");
  if (impl_of(grad).base == self.base) fail("a tensor cannot be its own gradient");
  if (grad.dtype() != dtype() || !detail::same_shape(detail::shape_of(grad), detail::shape_of(*this))) {
    fail("{} cannot be the gradient of {}", describe(grad), describe(*this));
  }
  if (grad.device() != device()) fail("a tensor on {} cannot be the gradient of one on {}", grad.device(), device());
  detail::replace_grad(*self.base, impl_of(grad).shared_from_this());
}

void Tensor::backward(const Tensor& gradient, std::optional<bool> retain_graph, bool create_graph,
                      Location where) const {
  using namespace detail;
  const OpScope scope("backward", where);
  const ScopedValue taping(context().grad_enabled, create_graph);
  const std::vector<Edge> edges = {start_at(*this, gradient)};
  break_if_gradients_leave_trace(edges);
  std::vector<SinkGradient> gradients =
      propagate(edges, {first_gradient(*this, gradient)}, retain_graph.value_or(create_graph));
  if (context().detects_anomalies) {
    std::vector<Value> values;
    for (const SinkGradient& it : gradients) values.push_back(it.gradient.value);
    check_for_anomalies(values);
  }
  take_gradients_of_wrapped_models(gradients);
  for (const auto& [sink, arrived] : gradients) {
    const std::shared_ptr<Base> base = sink->base.lock();
    if (base && base->edge) accumulate(*base, arrived);
  }
}

std::vector<Tensor> autograd::grad(const std::vector<Tensor>& outputs, const std::vector<Tensor>& inputs,
                                   const GradOptions& options, Location where) {
  using namespace detail;
  const OpScope scope("grad", where);
  const ScopedValue taping(context().grad_enabled, options.create_graph);
  std::vector<Tensor> given = options.grad_outputs;
  if (given.empty()) given.resize(outputs.size());
  if (given.size() != outputs.size()) fail("has {} grad_outputs for {} outputs", given.size(), outputs.size());

  std::vector<Edge> edges;
  for (size_t i = 0; i < outputs.size(); ++i) edges.push_back(start_at(outputs[i], given[i]));
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].requires_grad()) fail("input {}, {}, does not require grad", i, describe(inputs[i]));
  }
  require_no_wrapped_parameters(inputs, edges);
  break_if_gradients_leave_trace(edges, &inputs);
  std::vector<Variable> seeds;
  for (size_t i = 0; i < outputs.size(); ++i) seeds.push_back(first_gradient(outputs[i], given[i]));
  std::vector<Edge> targets;
  for (const Tensor& input : inputs) targets.push_back(own_edge(input));

  const std::vector<Variable> arrived =
      propagate_to(targets, edges, std::move(seeds), options.retain_graph.value_or(options.create_graph));
  check_for_anomalies(values_of(arrived));
  std::vector<Tensor> gradients(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (arrived[i].value) {
      gradients[i] =
          make_tensor(with_own_edge(arrived[i]), identity_order(arrived[i].type().rank()), inputs[i].device());
    } else if (!options.allow_unused) {
      fail("no gradient reaches input {}, {}; set allow_unused if that is expected", i, describe(inputs[i]));
    }
  }
  return gradients;
}

}  // namespace hagane
