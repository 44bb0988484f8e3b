#include "frontend/core/tensor_impl.h"

#include "frontend/compile/trace.h"
#include "frontend/core/addressing.h"
#include "frontend/core/enclosure.h"
#include "frontend/core/hooks.h"
#include "frontend/core/substitution.h"

namespace hagane::detail {
namespace {

/// Longer chains of views are read by their layout, so that making views in a loop costs the same each time.
constexpr size_t kMaxViewSteps = 16;

Variable read_base(const TensorImpl& tensor) {
  return {read_storage(*tensor.storage, *tensor.base->layout), context().grad_enabled ? tensor.base->edge : Edge{}};
}

/// The whole storage, in the tensor's dtype, with the base's history on the elements that are the base's.
Variable read_memory(const TensorImpl& tensor) {
  Variable memory = {reinterpret(value_of(*tensor.storage), tensor.layout->dtype)};
  if (!tensor.base->edge || !context().grad_enabled) return memory;
  const Layout place = within(*tensor.storage, without_repeats(*tensor.base->layout));
  return store(memory, place, crop(read_base(tensor), place.sizes));
}

Variable replay(const Variable& x, const ViewStep& step) {
  if (step.op == ir::Op::Reshape) return reshape(x, step.attributes[ir::attr::kShape]);
  if (step.op == ir::Op::Broadcast) return broadcast(x, step.attributes[ir::attr::kShape]);
  return apply(step.op, {x}, step.attributes);
}

std::shared_ptr<ViewHistory> new_history() {
  return std::make_shared<ViewHistory>(ViewHistory{current_origin(), context().op, context().region});
}

const std::shared_ptr<ViewHistory>& history_of_anchor(const TensorImpl& tensor) {
  if (!tensor.anchor_history)
    tensor.anchor_history = std::make_shared<ViewHistory>(ViewHistory{{"as_strided"}, unique_number(), 0});
  return tensor.anchor_history;
}

/// What `take_step` gives, with the edge that it had the last time if it starts from the same one.
template <class TakeStep>
Variable with_history(ViewHistory& history, const Edge& from, const TakeStep& take_step) {
  Context& current = context();
  if (!from || !current.grad_enabled) return take_step();
  if (history.from == from && !history.edge.node->is_spent()) {
    const ScopedValue untaped(current.grad_enabled, false);
    return {take_step().value, history.edge};
  }
  const ScopedValue origin(current.origin, history.origin);
  const ScopedValue op(current.op, history.op);
  const ScopedValue region(current.region, history.region);
  Variable result = take_step();
  if (result.edge == from) result = with_own_edge(result);
  if (!result.edge) return result;
  history.from = from;
  history.edge = result.edge;
  return result;
}

void check_writable(const TensorImpl& tensor) {
  const Layout layout = *tensor.layout;
  for (int axis = 0; axis < layout.rank(); ++axis) {
    if (layout.strides[axis] == 0 && !size_le(layout.sizes[axis], 1) && !is_empty(layout)) {
      fail("cannot write to a tensor of shape {} and strides {}, whose elements share memory; clone it first",
           describe(layout.sizes), describe(layout.strides));
    }
  }
  if (!context().grad_enabled || !tensor.base->edge) return;
  if (Trace* trace = context().trace) trace->guard_history(*tensor.base);
  if (tensor.base->is_leaf) {
    fail("cannot write in place to {}a leaf that requires grad; use a NoGradGuard", tensor.is_view ? "a view of " : "");
  }
}

}  // namespace

TensorImpl& impl_of(const Tensor& tensor) {
  TensorImpl* impl = Access::impl(tensor).get();
  if (impl == nullptr) fail("the tensor is undefined");
  if (Substitution::is_active()) [[unlikely]] {
    if (const Tensor* other = Substitution::of(*impl)) return impl_of(*other);
  }
  Context& current = context();
  if (current.scope_depth > 0 && (!current.site.is_own || current.site.device.is_cpu()))
    current.site = {impl->storage->device, true};
  Trace* trace = current.trace;
  if (impl->trace == 0) return trace != nullptr ? trace->capture(tensor) : *impl;
  if (trace == nullptr || trace->id() != impl->trace) fail("the tensor belongs to a trace on another thread");
  return *impl;
}

std::shared_ptr<Base> make_base(std::shared_ptr<const Layout> layout, Edge edge) {
  auto base = std::allocate_shared<Base>(Recycling<Base>());
  base->layout = std::move(layout);
  base->edge = std::move(edge);
  base->enclosure = enclosure_id();
  if (Trace* trace = context().trace) trace->adopt(base);
  return base;
}

std::shared_ptr<TensorImpl> make_impl(std::shared_ptr<Storage> storage, std::shared_ptr<Base> base) {
  auto impl = std::allocate_shared<TensorImpl>(Recycling<TensorImpl>());
  impl->storage = std::move(storage);
  impl->layout = base->layout;
  impl->base = std::move(base);
  if (impl->storage->is_traced) context().trace->adopt(impl);
  return impl;
}

Tensor make_tensor(const Variable& variable, const ir::Axes& order, Device device) {
  auto layout = std::make_shared<const Layout>(dense_layout(variable.type().dtype, variable.type().shape, order));
  auto storage = make_storage(permute({variable.value}, order).value, device);
  return Access::wrap(make_impl(std::move(storage), make_base(std::move(layout), variable.edge)));
}

Tensor make_tensor(const Variable& variable, const ir::Axes& order) {
  return make_tensor(variable, order, context().site.device);
}

Tensor make_tensor(const Variable& variable) { return make_tensor(variable, identity_order(variable.type().rank())); }

Tensor make_view(const TensorImpl& tensor, Layout layout, std::optional<std::vector<ViewStep>> steps) {
  check_shape(layout.sizes);
  if (tensor.base->edge && !context().grad_enabled) return make_alias(tensor, std::move(layout));
  auto view = make_impl(tensor.storage, tensor.base);
  view->layout = std::make_shared<const Layout>(std::move(layout));
  view->is_view = true;
  view->handler = tensor.handler;
  if (steps && tensor.steps.size() + steps->size() <= kMaxViewSteps) {
    view->anchor = tensor.anchor;
    if (tensor.anchor) view->anchor_history = history_of_anchor(tensor);
    view->steps = tensor.steps;
    for (ViewStep& step : *steps) view->steps.emplace_back(std::move(step)).history = new_history();
  } else {
    view->anchor = view->layout;
    view->anchor_history = new_history();
    bypass(tensor);
  }
  return Access::wrap(std::move(view));
}

Tensor make_alias(const TensorImpl& tensor, Layout layout) {
  auto alias = make_impl(tensor.storage, make_base(std::make_shared<const Layout>(std::move(layout))));
  alias->handler = tensor.handler;
  return Access::wrap(std::move(alias));
}

void bypass(const TensorImpl& view) {
  if (view.anchor) history_of_anchor(view)->is_bypassed = true;
  for (const ViewStep& step : view.steps) step.history->is_bypassed = true;
}

bool is_bypassed(const TensorImpl& view) {
  const ViewHistory* last = view.steps.empty() ? view.anchor_history.get() : view.steps.back().history.get();
  return last != nullptr && last->is_bypassed;
}

Variable read(const TensorImpl& tensor) {
  const auto by_layout = [&] { return load(read_memory(tensor), within(*tensor.storage, *tensor.anchor)); };
  Variable x =
      tensor.anchor ? with_history(*history_of_anchor(tensor), tensor.base->edge, by_layout) : read_base(tensor);
  for (const ViewStep& step : tensor.steps) x = with_history(*step.history, x.edge, [&] { return replay(x, step); });
  return x;
}

void write(const TensorImpl& tensor, const Variable& patch) {
  require_made_here(tensor.storage->enclosure, "a tensor from outside is written");
  check_writable(tensor);
  const bool is_tracked = context().grad_enabled && (tensor.base->edge || patch.edge);
  if (is_tracked && context().trace != nullptr) context().trace->before_tracked_write(*tensor.base);
  const Variable fitted = crop(patch, tensor.layout->sizes);
  if (is_tracked) rewrite_history(tensor, fitted);
  if (!is_empty(*tensor.layout)) write_storage(tensor.storage, *tensor.layout, fitted.value);
}

void rewrite_history(const TensorImpl& tensor, const Variable& patch) {
  Base& base = *tensor.base;
  const Edge old = base.edge;
  if (patch.edge && !tensor.anchor && tensor.steps.empty()) {
    base.edge = with_own_edge(patch).edge;
  } else {
    const Variable memory = store(read_memory(tensor), within(*tensor.storage, *tensor.layout), patch);
    base.edge = with_own_edge(load(memory, within(*tensor.storage, *base.layout))).edge;
  }
  base.is_leaf = false;
  move_retention(tensor.base, old);
}

}  // namespace hagane::detail
