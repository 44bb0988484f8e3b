// Stand-ins for arguments, captured tensors and their grads.
//
// A captured tensor never changes, so the program takes its whole storage. Of an argument it takes only the dense part
// that the argument covers, so that any batch of a data set passes the same guards. The whole storage, flat and of any
// length, takes that part's place when the argument has gaps, aliases another input, or is viewed past its bounds.

#include "frontend/compile/trace.h"
#include "frontend/core/addressing.h"
#include "frontend/core/enclosure.h"

namespace hagane::detail {
namespace {

using ir::Expr;
using Kind = SymbolSource::Kind;
using Source = InputGuard::Source;

/// The layout of `real`, which is dense but for repeats, at other sizes.
Layout dense_like(const Layout& real, const ir::Shape& sizes) {
  const auto is_repeated = [&](int axis) { return real.strides[axis] == 0 && sizes[axis] != 1 && !is_empty(real); };
  ir::Shape distinct = sizes;
  for (int axis = 0; axis < real.rank(); ++axis) {
    if (is_repeated(axis)) distinct[axis] = 1;
  }
  Layout layout = dense_layout(real.dtype, distinct, memory_order(real));
  layout.sizes = sizes;
  for (int axis = 0; axis < real.rank(); ++axis) {
    if (is_repeated(axis)) layout.strides[axis] = 0;
  }
  return layout;
}

bool has_gaps(const Layout& layout) { return !dense_order(without_repeats(layout)); }

}  // namespace

Expr Trace::add_symbol(const SymbolSource& source, int64_t value, int64_t largest) {
  guards.symbols.push_back(source);
  typical_sizes.push_back(std::max(value, largest));
  return symbols.add(value);
}

Items Trace::stand_in_arguments(const CompileOptions& options, DynamicSizes& dynamic_sizes) {
  const std::span<const Argument> arguments = call_.arguments;
  Items items;
  int ordinal = 0;
  for (int i = 0; i < std::ssize(arguments); ++i) {
    const int position = arguments[i].position;
    ordinal = i > 0 && arguments[i - 1].position == position ? ordinal + 1 : 0;
    const bool is_alone = ordinal == 0 && (i + 1 == std::ssize(arguments) || arguments[i + 1].position != position);
    guards.arguments.push_back(
        {arguments[i].value.index(),
         is_alone ? fmt::format("argument {}", position) : fmt::format("item {} of argument {}", ordinal, position)});
    Dynamism dynamism;
    if (const auto* tensor = std::get_if<const Tensor*>(&arguments[i].value);
        tensor != nullptr && Access::impl(**tensor)) {
      const TensorImpl& real = *Access::impl(**tensor);
      if (real.trace != 0) fail("argument {} belongs to a trace on another thread", position);
      dynamism = dynamic_sizes.observe(options, position, ordinal, *real.layout);
    }
    items.push_back(stand_in_argument(i, dynamism));
  }
  argument_inputs_ = inputs.size();
  argument_symbols_ = guards.symbols.size();
  return items;
}

Item Trace::stand_in_argument(int index, const Dynamism& dynamism) {
  const Argument& argument = call_.arguments[index];
  ArgumentGuard& guard = guards.arguments[index];
  if (const auto* tensor = std::get_if<const Tensor*>(&argument.value)) {
    TensorImpl* real = Access::impl(**tensor).get();
    guard.is_defined = real != nullptr;
    if (real == nullptr) return Tensor();
    if (TensorImpl* same = find_same_input({Source::Argument, index}, *real))
      return Access::wrap(same->shared_from_this());
    ir::Shape sizes = real->layout->sizes;
    for (int axis = 0; axis < std::ssize(sizes); ++axis) {
      if (!dynamism.sizes[axis]) continue;
      const SymbolSource source = {Kind::Size, static_cast<int>(inputs.size()), axis};
      sizes[axis] = add_symbol(source, sizes[axis].constant(), dynamism.largest_sizes[axis]);
    }
    return Access::wrap(add_input({{Source::Argument, index}, *real, sizes, dynamism.strides}).shared_from_this());
  }

  const ir::Literal value = literal_of(argument);
  if (std::holds_alternative<const Scalar*>(argument.value)) {
    guard.dtype = value.dtype();
    return Access::with_trace(to_scalar(value), {id_, index});
  }
  const bool is_size = std::holds_alternative<const Size*>(argument.value);
  if (is_size && value.integer() >= 0) return to_size(add_symbol({Kind::Argument, index}, value.integer()));
  guard.value = value;  // symbols are never negative
  if (is_size) return Size(value.integer());
  return value.dtype() == DType::Float64 ? Item(value.real()) : Item(value.integer());
}

void Trace::watch_if_outside(const Tensor& handle) {
  const TensorImpl* impl = Access::impl(handle).get();
  if (Access::mark(handle) == id_ || (impl != nullptr && impl->trace != 0)) return;
  watch(handle, guards.is_stale);
  watched.insert(impl);
}

TensorImpl& Trace::capture(const Tensor& handle) {
  watch_if_outside(handle);
  TensorImpl& real = *Access::impl(handle);
  // What a hook or a derivative captures counts as saved, so that a write before `backward` does not go unnoticed.
  const auto noted = [&](TensorImpl& stand_in) -> TensorImpl& {
    if (is_speculating && context().in_backward) watch_version(*stand_in.storage).version->is_needed = true;
    return stand_in;
  };
  if (captured_.contains(&real)) return noted(*inputs[input_by_identity_.at(real.identity())].stand_in);

  const OpScope scope("compile", Location());
  if (real.handler) {
    break_graph("a wrapped tensor is captured");
    return real;
  }
  const InputGuard guard = {.source = Source::Captured, .captured = &real};
  TensorImpl* stand_in = find_same_input(guard, real);
  if (stand_in == nullptr && slot_by_storage_.contains(real.storage.get())) {
    for (int i = 0; i < std::ssize(inputs); ++i) {
      if (!inputs[i].stand_in || inputs[i].real->base != real.base || !is_history_changed(i)) continue;
      break_graph("a write that autograd follows went to another outside view of this tensor");
      return real;
    }
  }
  if (stand_in == nullptr) stand_in = &add_input({guard, real, real.layout->sizes});
  captured_.insert(&real);
  return noted(*stand_in);
}

void Trace::before_reading_grad(Base& base) {
  if (base.input < 0 || std::exchange(inputs[base.input].is_grad_known, true)) return;
  guard_history(base);
  TensorImpl* grad = inputs[base.input].real->base->grad.get();
  guards.inputs[base.input].has_grad = grad != nullptr;
  if (grad == nullptr) return;
  const InputGuard guard = {Source::Grad, base.input};
  TensorImpl* stand_in = find_same_input(guard, *grad);
  // The grad of a shard has a row for each rank until it is averaged.
  const ir::Shape& sizes = (grad->layout->rank() == base.layout->rank() ? base.layout : grad->layout)->sizes;
  if (stand_in == nullptr) stand_in = &add_input({guard, *grad, sizes, std::vector<bool>(grad->layout->rank())});
  base.grad = stand_in->shared_from_this();
}

TensorImpl* Trace::find_same_input(InputGuard guard, TensorImpl& real) {
  const auto found = input_by_identity_.find(real.identity());
  if (found == input_by_identity_.end()) return nullptr;
  guard.same_as = found->second;
  guards.inputs.push_back(std::move(guard));
  inputs.push_back({real.shared_from_this()});
  return inputs[found->second].stand_in.get();
}

TensorImpl& Trace::add_input(NewInput input) {
  const OutsideEnclosures outside;
  TensorImpl& real = input.real;
  report_failure(*real.storage);
  const int index = static_cast<int>(inputs.size());
  const bool is_captured = input.guard.source == Source::Captured;
  const auto layout = is_captured ? real.layout : std::make_shared<const Layout>(add_layout(input));
  InputGuard guard = input.guard;
  guard.layout = is_captured ? nullptr : layout;
  guard.device = real.storage->device;
  guard.captured_storage = is_captured ? real.storage.get() : nullptr;
  guard.requires_grad = bool(real.base->edge);
  if (guard.requires_grad) guard.spread = real.base->edge.node->spread;

  const auto [found, is_new] = slot_by_storage_.try_emplace(real.storage.get(), slots.size());
  guard.slot = found->second;
  if (is_new) add_slot(real, *layout, is_captured);
  if (!is_new) guard.shares_base = real.base == inputs[guards.slots[guard.slot].first_input].real->base;
  const std::shared_ptr<Storage> storage = slots[guard.slot].stand_in;

  const std::shared_ptr<Base> base = make_base(layout);
  base->input = index;
  base->device = guard.device;
  base->is_leaf = real.base->is_leaf;
  if (guard.requires_grad) base->edge = {std::make_shared<Sink>(base)};
  if (guard.requires_grad) base->edge.node->spread = guard.spread;
  const std::shared_ptr<TensorImpl> stand_in = make_impl(storage, base);
  stand_in->is_view = real.is_view;

  input_by_identity_[real.identity()] = index;
  guards.inputs.push_back(std::move(guard));
  inputs.push_back({real.shared_from_this(), stand_in, base->edge});
  if (!is_new || has_gaps(*real.layout)) use_whole_storage(*storage);
  return *stand_in;
}

Layout Trace::add_layout(const NewInput& input) {
  const Layout& real = *input.real.layout;
  const int index = static_cast<int>(inputs.size());
  Layout layout = {real.dtype, input.sizes, real.strides};
  if (has_gaps(real)) {
    const bool is_dynamic = !std::ranges::all_of(input.sizes, &Expr::is_constant);
    for (int axis = 0; axis < real.rank(); ++axis) {
      const int64_t stride = real.strides[axis].constant();
      if (stride > 1 && (is_dynamic || input.changing_strides[axis])) {
        layout.strides[axis] = add_symbol({Kind::Stride, index, axis}, stride);
      }
    }
  } else {
    layout = dense_like(real, input.sizes);
  }
  layout.offset = add_symbol({Kind::Offset, index}, real.offset.constant());
  return layout;
}

void Trace::add_slot(const TensorImpl& real, const Layout& layout, bool is_captured) {
  const Layout distinct = without_repeats(layout);
  const ir::TensorType part = {layout.dtype, permuted(distinct.sizes, memory_order(layout))};
  const Value placeholder = make_placeholder(is_captured ? *real.storage->type : part);
  const std::shared_ptr<Storage> stand_in = make_storage(placeholder, real.storage->device);
  stand_in->slot = static_cast<int>(slots.size());
  if (!is_captured) stand_in->origin = layout.offset;
  slots.push_back({real.storage, stand_in, placeholder});
  guards.slots.push_back({static_cast<int>(inputs.size()), is_captured});
}

void Trace::use_whole_storage(Storage& storage) {
  if (storage.slot < 0 || guards.slots[storage.slot].is_whole) return;
  const OutsideEnclosures outside;
  Slot& guard = guards.slots[storage.slot];
  TracedSlot& slot = slots[storage.slot];
  const DType dtype = storage.type->dtype;
  const int64_t bytes = concrete_bytes(*slot.real->type);
  if (bytes % element_size(dtype) != 0) fail("cannot trace a storage of {} bytes as elements of {}", bytes, dtype);

  const Value whole =
      make_placeholder({dtype, {add_symbol({Kind::Extent, guard.first_input}, bytes / element_size(dtype))}});
  Layout part = contiguous_layout(dtype, storage.type->shape);
  part.offset = std::exchange(storage.origin, 0);
  replace_placeholder(slot.placeholder, load({whole}, part).value);
  storage.value = storage.value == slot.placeholder ? whole : store({whole}, part, {storage.value}).value;
  storage.type = std::make_shared<const ir::TensorType>(whole.type());
  slot.placeholder = whole;
  guard.is_whole = true;
}

}  // namespace hagane::detail
