#include "frontend/core/hooks.h"

#include "frontend/compile/trace.h"
#include "frontend/core/enclosure.h"
#include "frontend/core/grads.h"
#include "frontend/core/tape_search.h"

namespace hagane {
namespace detail {
namespace {

template <class Change>
void change_hooks(TapeNode& node, const Change& change) {
  std::vector<Hook> all = node.hooks ? node.hooks->all : std::vector<Hook>();
  change(all);
  std::ranges::sort(all, {}, [](const Hook& hook) { return std::pair(!hook.call, hook.id); });
  node.hooks = all.empty() ? nullptr : std::make_shared<const Hooks>(Hooks{unique_number(), std::move(all)});
}

uint64_t attach(const Edge& edge, Hook hook) {
  hook.id = unique_number();
  hook.result = edge.result;
  change_hooks(*edge.node, [&](std::vector<Hook>& all) { all.push_back(hook); });
  return hook.id;
}

/// A cached call could not repeat what is done to the hooks of a tensor from outside.
void require_own_hooks(const Tensor& tensor) {
  require_made_here(impl_of(tensor).base->enclosure, "the hooks of a tensor from outside change");
  const Trace* trace = context().trace;
  if (trace != nullptr && trace->is_input(impl_of(tensor))) break_graph("the hooks of a tensor from outside change");
}

Edge edge_to_hook(const Tensor& tensor) {
  if (!tensor.requires_grad()) fail("{} does not require grad", describe(tensor));
  require_own_hooks(tensor);
  return own_edge(tensor);
}

}  // namespace

void run_hooks(const Hooks& hooks, std::vector<Variable>& gradients) {
  for (const Hook& hook : hooks.all) {
    Variable& gradient = gradients[hook.result];
    if (!gradient.value) continue;
    if (const std::shared_ptr<Base> base = hook.retained.lock()) accumulate(*base, gradient);
    if (!hook.call) continue;
    const Tensor given = make_tensor(gradient, identity_order(gradient.type().rank()), hook.device);
    const Tensor returned = (UserScope(), hook.call(given));
    gradient = as_gradient(returned.defined() ? returned : given, gradient.type());
  }
}

bool has_hooks_of_a_view(const TensorImpl& tensor) {
  const auto has_hooks = [](const std::shared_ptr<ViewHistory>& history) {
    return history && history->edge && history->edge.node->hooks;
  };
  return has_hooks(tensor.anchor_history) || std::ranges::any_of(tensor.steps, has_hooks, &ViewStep::history);
}

void move_retention(const std::shared_ptr<Base>& base, const Edge& from) {
  if (!base->retains_grad) return;
  change_hooks(*from.node, [&](std::vector<Hook>& all) {
    std::erase_if(all, [&](const Hook& hook) { return hook.retained.lock() == base; });
  });
  attach(base->edge, {.retained = base});
}

}  // namespace detail

using detail::attach;
using detail::change_hooks;
using detail::impl_of;
using detail::OpScope;

uint64_t Tensor::add_hook(std::function<Tensor(const Tensor&)> hook, Location where) const {
  const OpScope scope("register_hook", where);
  if (!hook) detail::fail("the hook is empty");
  return attach(detail::edge_to_hook(*this), {.device = device(), .call = std::move(hook)});
}

void Tensor::remove_hook(uint64_t hook, Location where) const {
  std::shared_ptr<const detail::Hooks> old;  // what the hook has captured goes when no lock is held
  const OpScope scope("remove_hook", where);
  detail::require_own_hooks(*this);
  const detail::Edge edge = requires_grad() ? detail::own_edge(*this) : impl_of(*this).base->idle_sink;
  const auto is_it = [&](const detail::Hook& other) { return other.id == hook; };
  // A write in place leaves the hook with the history from before it.
  detail::TapeNode* const node = detail::TapeSearch([&](const detail::TapeNode& it) {
                                   return it.hooks && std::ranges::any_of(it.hooks->all, is_it);
                                 }).from(edge);
  if (node == nullptr) detail::fail("{} has no hook {}", detail::describe(*this), hook);
  old = node->hooks;
  change_hooks(*node, [&](std::vector<detail::Hook>& all) { std::erase_if(all, is_it); });
}

void Tensor::retain_grad(Location where) const {
  const OpScope scope("retain_grad", where);
  if (requires_grad() && (is_leaf() || retains_grad())) return;
  const detail::Edge edge = detail::edge_to_hook(*this);
  detail::TensorImpl& self = impl_of(*this);
  if (self.is_view) self.retained = make_base(self.layout);
  const std::shared_ptr<detail::Base>& holder = self.is_view ? self.retained : self.base;
  holder->retains_grad = true;
  holder->device = device();
  attach(edge, {.retained = holder});
}

bool Tensor::retains_grad() const {
  const detail::TensorImpl& self = impl_of(*this);
  if (detail::Trace* trace = detail::context().trace) trace->guard_history(*self.base);
  return self.is_view ? self.retained != nullptr : self.base->retains_grad;
}

}  // namespace hagane
