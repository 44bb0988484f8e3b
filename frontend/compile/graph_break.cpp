// C++ cannot stop a function and resume it later. So at a graph break the trace is made real where it stands: symbols
// become numbers, placeholders become the real tensors' values, and the rest of the function runs as lazy code.

#include "frontend/compile/trace.h"
#include "frontend/core/enclosure.h"
#include "frontend/core/hooks.h"
#include "frontend/core/linearize.h"
#include "frontend/core/random.h"

namespace hagane::detail {
namespace {

void specialize(std::shared_ptr<const Layout>& layout) {
  if (!layout) return;
  layout = std::make_shared<const Layout>(Layout{layout->dtype, simplified_shape(layout->sizes),
                                                 simplified_shape(layout->strides), simplified_size(layout->offset)});
}

/// The part of the real storage that a stand-in is.
Layout frame_of(const Storage& stand_in) {
  Layout frame = contiguous_layout(stand_in.type->dtype, simplified_shape(stand_in.type->shape));
  frame.offset = simplified_size(stand_in.origin);
  return frame;
}

bool uses_only(const ir::Expr& size, size_t symbols) {
  bool within = true;
  ir::for_each_leaf(size, [&](const ir::Atom& leaf) { within &= static_cast<size_t>(leaf.id) < symbols; });
  return within;
}

void break_graph_at(const ir::Origin& origin, std::string_view reason) {
  const ScopedValue blamed(context().origin, origin.file.empty() ? context().origin : origin);
  break_graph(reason);
}

}  // namespace

void break_graph(std::string_view reason) {
  require_no_enclosure(reason);
  Trace* trace = context().trace;
  if (trace == nullptr) return;
  if (trace->fullgraph) fail("graph break under fullgraph: {}", reason);
  const ir::Origin& origin = current_origin();
  trace->break_reason = fmt::format("{}: {}", origin.op, reason);
  if (!origin.file.empty()) trace->break_reason += fmt::format(" ({})", ir::place(origin));
  trace->make_real();
}

void Trace::make_real() {
  symbols.specialize_all();
  context().trace = nullptr;
  backward = {};
  connect_placeholders();
  for (const auto& base : alive(bases_)) specialize(base->layout);
  for (const auto& tensor : alive(tensors_)) connect_tensor(*tensor);
  connect_histories();

  for (const auto& storage : alive(storages_)) {
    if (storage->slot >= 0 || !storage->is_traced) continue;
    storage->is_traced = false;
    storage->type = std::make_shared<const ir::TensorType>(storage->value.type());
    assign(storage, std::exchange(storage->value, {}));
  }
  scalars.clear();
  for (const TracedSlot& slot : std::exchange(slots, {})) {
    if (slot.stand_in->value != slot.placeholder)
      write_storage(slot.real, frame_of(*slot.stand_in), slot.stand_in->value);
    if (!slot.real->version) slot.real->version = slot.stand_in->version;
  }
}

void Trace::connect_placeholders() {
  for (const TracedSlot& slot : slots) {
    replace_placeholder(slot.placeholder, read_storage(*slot.real, frame_of(*slot.stand_in)));
  }
  const Streams streams = reserve_streams(random_draws);
  for (const auto& [source, placeholder] : scalars) {
    if (source.kind == ScalarSource::Kind::Argument) {
      replace_placeholder(placeholder, make_constant(literal_of(call_.arguments[source.index])));
    } else {
      const int64_t value = source.kind == ScalarSource::Kind::Seed ? streams.seed : streams.first + source.index;
      replace_placeholder(placeholder, make_scalar_leaf(ir::Literal(DType::Int64, value)));
    }
  }
  std::vector<Node*> recorded;
  for (const auto& node : alive(nodes_)) recorded.push_back(node.get());
  for (Node* node : creation_order(recorded)) {
    for (const Value& operand : node->operands) node->inherit(*operand.node);
  }
}

void Trace::connect_tensor(TensorImpl& tensor) const {
  tensor.trace = 0;
  specialize(tensor.layout);
  specialize(tensor.anchor);
  for (ViewStep& step : tensor.steps) step.attributes = step.attributes.with_sizes(simplified_size);
  if (tensor.storage->slot >= 0) tensor.storage = slots[tensor.storage->slot].real;
}

void Trace::connect_histories() {
  const ScopedValue taping(context().grad_enabled, true);
  for (const Input& input : inputs) {
    if (input.sink) input.sink.node->inputs = {read(*input.real).edge};
  }
  for (int i = 0; i < std::ssize(inputs); ++i) {
    const Input& input = inputs[i];
    if (!input.stand_in) continue;
    if (is_history_changed(i)) rewrite_history(*input.real, {read(*input.real).value, input.stand_in->base->edge});
    if (input.is_grad_replaced) input.real->base->grad = input.stand_in->base->grad;
  }
  for (const auto& tensor : alive(tensors_)) {
    if (tensor->base->input < 0) continue;
    const TensorImpl& real = *inputs[tensor->base->input].real;
    const Edge& sink = inputs[tensor->base->input].sink;
    tensor->base = real.base;
    ViewHistory* first = tensor->anchor          ? tensor->anchor_history.get()
                         : tensor->steps.empty() ? nullptr
                                                 : tensor->steps.front().history.get();
    if (sink && first != nullptr && first->from == sink)
      first->from = tensor->anchor ? real.base->edge : sink.node->inputs.front();
    if (tensor->anchor) continue;
    tensor->anchor = real.anchor;
    tensor->anchor_history = real.anchor_history;
    tensor->steps.insert(tensor->steps.begin(), real.steps.begin(), real.steps.end());
  }
}

const TensorImpl* Trace::find_escaped(const Items& results) const {
  std::unordered_map<const TensorImpl*, int64_t> known;
  for (const Input& input : inputs) ++known[input.stand_in.get()];
  for (const auto& base : alive(bases_)) ++known[base->grad.get()];
  for (const Item& result : results) {
    if (const auto* tensor = std::get_if<Tensor>(&result)) ++known[Access::impl(*tensor).get()];
  }
  for (const std::weak_ptr<TensorImpl>& tensor : tensors_) {
    const int64_t references = tensor.use_count();
    if (references > 0 && references > known[tensor.lock().get()]) return tensor.lock().get();
  }
  return nullptr;
}

void Trace::break_unless_replayable(const Items& results) {
  for (const Item& result : results) {
    const auto* tensor = std::get_if<Tensor>(&result);
    if (tensor == nullptr || !tensor->defined() || !is_running()) continue;
    const TensorImpl& result_impl = impl_of(*tensor);
    const Base& base = *result_impl.base;
    if (is_running()) report_failure(*result_impl.storage);
    if (is_running() && (base.retains_grad || result_impl.retained)) break_graph("a result retains its grad");
    if (is_running() && has_hooks_of_a_view(result_impl)) break_graph("a result is a view with a hook");
    if (is_running() && result_impl.handler) break_graph("a result is wrapped");
    if (is_running() && base.input < 0 && (base.is_leaf || base.grad))
      break_graph("a result is a new leaf that requires grad");
  }
  if (!is_running()) return;
  if (const TensorImpl* escaped = find_escaped(results)) {
    break_graph_at(escaped->storage->value ? escaped->storage->value.node->origin : ir::Origin(),
                   "a traced tensor outlives the function without being its result");
  } else if (uses_two_gpus) {
    break_graph("the function uses more than one GPU");
  } else if (*guards.is_stale) {
    break_graph("the function reassigns a captured tensor; write into it with copy_ instead");
  }
}

Guards Trace::guards_of_break() const {
  Guards kept = {guards.signature, guards.grad_enabled, guards.is_stale, guards.arguments};
  kept.settings = guards.settings;
  kept.autocast = guards.autocast;
  kept.symbols.assign(guards.symbols.begin(), guards.symbols.begin() + static_cast<int64_t>(argument_symbols_));
  for (const InputGuard& input : std::span(guards.inputs).first(argument_inputs_)) {
    kept.inputs.push_back({.source = input.source,
                           .index = input.index,
                           .layout = input.layout,
                           .device = input.device,
                           .same_as = input.same_as,
                           .requires_grad = input.requires_grad,
                           .spread = input.spread,
                           .history = input.history});
  }
  std::ranges::copy_if(symbols.guards(), std::back_inserter(kept.sizes), [&](const SizeGuard& guard) {
    return uses_only(guard.left, argument_symbols_) && uses_only(guard.right, argument_symbols_);
  });
  return kept;
}

}  // namespace hagane::detail
