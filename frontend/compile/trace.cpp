#include "frontend/compile/trace.h"

#include "frontend/core/enclosure.h"
#include "frontend/core/hooks.h"

namespace hagane::detail {
namespace {

uint32_t next_trace_id() {
  static std::atomic<uint64_t> count = 0;
  return static_cast<uint32_t>(count++ % (kWatched - 1)) + 1;
}

}  // namespace

Trace::Trace(const Call& call, bool fullgraph)
    : fullgraph(fullgraph),
      guards{call.body.signature, context().grad_enabled, std::make_shared<std::atomic<bool>>(false)},
      symbols([this] { simplify_recorded_sizes(); }),
      id_(next_trace_id()),
      call_(call),
      outer_symbols_(std::exchange(context().symbols, &symbols)) {
  guards.autocast = context().autocast;
  context().trace = this;
}

Trace::~Trace() {
  context().trace = nullptr;
  context().symbols = outer_symbols_;
}

void Trace::adopt(const std::shared_ptr<Storage>& storage) {
  storage->is_traced = true;
  if (device.is_cpu()) device = storage->device;
  uses_two_gpus |= storage->device.is_cuda() && storage->device != device;
  storages_.push_back(storage);
}

void Trace::adopt(const std::shared_ptr<TensorImpl>& tensor) {
  tensor->trace = id_;
  tensors_.push_back(tensor);
}

void Trace::simplify_recorded_sizes() {
  for (const auto& node : alive(nodes_)) simplify_sizes(node->attributes, node->types);
  const TapeVisitor visitor = {.size = simplified_size};
  for (const auto& node : alive(tape_)) node->visit(visitor);
}

void Trace::before_replacing_grad(Base& base) {
  if (base.input < 0) return;
  guard_history(base);
  inputs[base.input].is_grad_known = true;
  inputs[base.input].is_grad_replaced = true;
}

void Trace::before_tracked_write(const Base& base) {
  // Inputs that share a storage have all of it.
  if (base.input < 0 || !guards.slots[guards.inputs[base.input].slot].is_whole) return;
  const Input& written = inputs[base.input];
  const auto shares_history = [&](const Input& other) {
    return other.stand_in && &other != &written && other.real->base == written.real->base;
  };
  if (std::ranges::any_of(inputs, shares_history)) {
    break_graph("a write that autograd follows goes to one of two outside views of a tensor");
  }
}

void Trace::guard_history(const Base& base) {
  if (base.input >= 0) guards.inputs[base.input].history = history_of(*inputs[base.input].real);
}

bool Trace::is_input(const TensorImpl& tensor) const {
  return tensor.base->input >= 0 && inputs[tensor.base->input].stand_in.get() == &tensor;
}

bool Trace::has_earlier_history(const Sink& sink) {
  const std::shared_ptr<Base> base = sink.base.lock();
  if (!base || base->input < 0) return false;
  guard_history(*base);
  const TensorImpl& real = *inputs[base->input].real;
  return real.is_view || !real.base->is_leaf;
}

std::shared_ptr<const Hooks> Trace::hooks_of_input(const Sink& sink) {
  const std::shared_ptr<Base> base = sink.base.lock();
  if (is_speculating || !base || base->input < 0) return nullptr;
  guard_history(*base);
  const TensorImpl& real = *inputs[base->input].real;
  return real.is_view || !real.base->is_leaf ? nullptr : real.base->edge.node->hooks;
}

Value Trace::scalar_argument(int argument) {
  const OutsideEnclosures outside;
  for (const auto& [source, placeholder] : scalars) {
    if (source.kind == ScalarSource::Kind::Argument && source.index == argument) return placeholder;
  }
  const Value placeholder = make_placeholder({guards.arguments[argument].dtype, {}});
  scalars.push_back({{ScalarSource::Kind::Argument, argument}, placeholder});
  return placeholder;
}

void Trace::guard_scalar(int argument) { guards.arguments[argument].value = literal_of(call_.arguments[argument]); }

const std::byte* Trace::guard_contents(int slot, size_t bytes) {
  ContentsGuard guard = {guards.slots[slot].first_input, guards.slots[slot].is_whole};
  for (const ContentsGuard& other : guards.contents) {
    if (other.input == guard.input && other.is_whole == guard.is_whole) return other.bytes.data();
  }
  // The real tensor may still have to be computed, which is no part of the trace.
  const OutsideEnclosures outside;
  const ScopedValue<Trace*> untraced(context().trace, nullptr);
  const ScopedValue<SymbolTable*> concrete(context().symbols, nullptr);
  const std::byte* data = guard.locate(*inputs[guard.input].real);
  guard.bytes.assign(data, data + bytes);
  return guards.contents.emplace_back(std::move(guard)).bytes.data();
}

std::pair<Value, Value> Trace::random_stream() {
  const OutsideEnclosures outside;
  const Value seed = make_placeholder({DType::Int64, {}});
  const Value stream = make_placeholder({DType::Int64, {}});
  scalars.push_back({{ScalarSource::Kind::Seed}, seed});
  scalars.push_back({{ScalarSource::Kind::Stream, random_draws++}, stream});
  return {seed, stream};
}

SettingUse& Trace::use_setting(const std::shared_ptr<std::atomic<int64_t>>& cell, const char* name) {
  const auto found = std::ranges::find(guards.settings, cell, &SettingUse::cell);
  return found != guards.settings.end() ? *found : guards.settings.emplace_back(SettingUse{cell, name, *cell});
}

}  // namespace hagane::detail
