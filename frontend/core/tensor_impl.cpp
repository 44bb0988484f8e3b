#include "frontend/core/tensor_impl.h"

#include "frontend/compile/trace.h"
#include "frontend/core/addressing.h"
#include "frontend/core/context.h"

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
  if (steps && tensor.steps.size() + steps->size() <= kMaxViewSteps) {
    view->anchor = tensor.anchor;
    view->steps = tensor.steps;
    std::ranges::move(*steps, std::back_inserter(view->steps));
  } else {
    view->anchor = view->layout;
  }
  return Access::wrap(std::move(view));
}

Tensor make_alias(const TensorImpl& tensor, Layout layout) {
  return Access::wrap(make_impl(tensor.storage, make_base(std::make_shared<const Layout>(std::move(layout)))));
}

Variable read(const TensorImpl& tensor) {
  Variable x = tensor.anchor ? load(read_memory(tensor), within(*tensor.storage, *tensor.anchor)) : read_base(tensor);
  for (const ViewStep& step : tensor.steps) x = replay(x, step);
  return x;
}

void write(const TensorImpl& tensor, const Variable& patch) {
  check_writable(tensor);
  const bool is_tracked = context().grad_enabled && (tensor.base->edge || patch.edge);
  if (is_tracked && context().trace != nullptr) context().trace->before_tracked_write(*tensor.base);
  const Variable fitted = crop(patch, tensor.layout->sizes);
  if (is_tracked) rewrite_history(tensor, fitted);
  if (!is_empty(*tensor.layout)) write_storage(tensor.storage, *tensor.layout, fitted.value);
}

void rewrite_history(const TensorImpl& tensor, const Variable& patch) {
  Base& base = *tensor.base;
  if (patch.edge && !tensor.anchor && tensor.steps.empty()) {
    base.edge = with_own_edge(patch).edge;
  } else {
    const Variable memory = store(read_memory(tensor), within(*tensor.storage, *tensor.layout), patch);
    base.edge = with_own_edge(load(memory, within(*tensor.storage, *base.layout))).edge;
  }
  base.is_leaf = false;
}

}  // namespace hagane::detail
