#include "frontend/compile/guards.h"

#include "frontend/core/flush.h"
#include "frontend/core/hooks.h"
#include "frontend/dispatch.h"
#include "frontend/ops/autocast.h"

namespace hagane::detail {
namespace {

using Source = InputGuard::Source;

/// One body serves the hot path, where `kExplain` is false and every message compiles away, and explanations.
template <bool kExplain>
class Checker {
 public:
  Checker(const Guards& guards, const Call& call, Binding& binding) : guards_(guards), call_(call), binding_(binding) {}

  bool check() {
    return count(check_state()) && count(check_arguments()) && bind_inputs() && count(bind_symbols()) &&
           check_layouts() && count(check_sizes()) && check_aliasing() && check_contents();
  }

  Miss outcome = {};

 private:
  bool count(bool passes) {
    if constexpr (kExplain) outcome.guards_passed += passes ? 1 : 0;
    return passes;
  }

  template <class Words>
  bool miss(const Words& words) {
    if constexpr (kExplain) outcome.reason = words();
    return false;
  }

  bool miss_input(int input, std::string_view what) {
    return miss([&] { return fmt::format("{} {}", guards_.input_name(input), what); });
  }

  bool check_state() {
    if (guards_.is_stale && guards_.is_stale->load(std::memory_order_relaxed)) {
      return miss([] { return "a captured tensor was reassigned, moved or destroyed"; });
    }
    if (guards_.grad_enabled != context().grad_enabled) return miss([] { return "grad mode changed"; });
    if (guards_.autocast != context().autocast) return miss([] { return describe_autocast(context().autocast); });
    for (const SettingUse& use : guards_.settings) {
      const int64_t value = use.cell->load(std::memory_order_relaxed);
      if (!use.is_guarded || value == use.initial) continue;
      return miss([&] { return fmt::format("{} changed from {} to {}", use.name, use.initial, value); });
    }
    return true;
  }

  bool check_arguments() {
    if (*guards_.signature != *call_.body.signature || guards_.arguments.size() != call_.arguments.size()) {
      return miss([] { return "the number or the types of the arguments changed"; });
    }
    for (size_t i = 0; i < guards_.arguments.size(); ++i) {
      const ArgumentGuard& guard = guards_.arguments[i];
      const Argument& argument = call_.arguments[i];
      const auto* tensor = std::get_if<const Tensor*>(&argument.value);
      const auto* scalar = std::get_if<const Scalar*>(&argument.value);
      if (argument.value.index() != guard.kind || (scalar != nullptr && (*scalar)->dtype() != guard.dtype)) {
        return miss([&] { return guard.name + " changed its type"; });
      }
      if (tensor != nullptr && (Access::impl(**tensor) != nullptr) != guard.is_defined) {
        return miss([&] { return guard.name + (guard.is_defined ? " is now undefined" : " is now defined"); });
      }
      if (guard.value && *guard.value != literal_of(argument)) {
        return miss(
            [&] { return fmt::format("{} changed from {} to {}", guard.name, *guard.value, literal_of(argument)); });
      }
    }
    return true;
  }

  TensorImpl* find(const InputGuard& guard) const {
    if (guard.source == Source::Captured) return guard.captured;
    if (guard.source == Source::Grad) return binding_.inputs[guard.index]->base->grad.get();
    return Access::impl(*std::get<const Tensor*>(call_.arguments[guard.index].value)).get();
  }

  bool bind_inputs() {
    binding_.inputs.resize(guards_.inputs.size());
    for (int i = 0; i < std::ssize(guards_.inputs); ++i) {
      const InputGuard& guard = guards_.inputs[i];
      const TensorImpl& tensor = *(binding_.inputs[i] = find(guard));
      if (tensor.trace != 0) return miss_input(i, "belongs to a trace on another thread");
      if (guard.same_as >= 0) {
        if (tensor.identity() != binding_.inputs[guard.same_as]->identity())
          return miss_input(i, "changed its aliasing");
        continue;
      }
      if (guard.layout &&
          !count(tensor.layout->dtype == guard.layout->dtype && tensor.layout->rank() == guard.layout->rank())) {
        return miss_layout(i);
      }
      if (!count(tensor.storage->device == guard.device)) {
        return miss([&] {
          return fmt::format("{} moved from {} to {}", guards_.input_name(i), guard.device, tensor.storage->device);
        });
      }
      if (guard.captured_storage != nullptr && guard.captured_storage != tensor.storage.get())
        return miss_input(i, "moved to another device and back");
      if (!count(bool(tensor.base->edge) == guard.requires_grad)) return miss_input(i, "changed in requires_grad");
      if (guard.requires_grad && tensor.base->edge.node->spread != guard.spread)
        return miss_input(i, "changed in being a parameter of a wrapped model");
      if (guard.history && *guard.history != history_of(tensor))
        return miss_input(i, "changed in being a leaf or a view, or in its hooks");
      if (guard.has_grad && *guard.has_grad != (tensor.base->grad != nullptr)) {
        return miss_input(i, *guard.has_grad ? "no longer has a grad" : "now has a grad");
      }
      const int first = guard.slot >= 0 ? guards_.slots[guard.slot].first_input : i;
      if (first == i) continue;
      const TensorImpl& leader = *binding_.inputs[first];
      if (tensor.storage != leader.storage || tensor.identity() == leader.identity() ||
          (tensor.base == leader.base) != guard.shares_base) {
        return miss_input(i, "changed its aliasing");
      }
    }
    return true;
  }

  /// Negative if it has none.
  int64_t value_of(const SymbolSource& source) const {
    using Kind = SymbolSource::Kind;
    if (source.kind == Kind::Argument) return Access::hint(*std::get<const Size*>(call_.arguments[source.index].value));
    const TensorImpl& tensor = *binding_.inputs[source.index];
    if (source.kind == Kind::Size) return tensor.layout->sizes[source.dim].constant();
    if (source.kind == Kind::Stride) return tensor.layout->strides[source.dim].constant();
    if (source.kind == Kind::Offset) return tensor.layout->offset.constant();
    const int64_t bytes = concrete_bytes(*tensor.storage->type);
    const int width = element_size(tensor.layout->dtype);
    return bytes % width == 0 ? bytes / width : -1;
  }

  bool bind_symbols() {
    binding_.symbols.resize(guards_.symbols.size());
    for (size_t id = 0; id < guards_.symbols.size(); ++id) {
      binding_.symbols[id] = value_of(guards_.symbols[id]);
      if (binding_.symbols[id] < 0) return miss([&] { return fmt::format("s{} is negative", id); });
    }
    return true;
  }

  bool gives(const ir::Expr& expected, const ir::Expr& actual) const {
    return (expected.is_constant() ? expected.constant() : ir::evaluate(expected, binding_.symbols)) ==
           actual.constant();
  }

  bool fits(const Layout& expected, const Layout& actual) const {
    for (int axis = 0; axis < actual.rank(); ++axis) {
      if (!gives(expected.sizes[axis], actual.sizes[axis])) return false;
      if (actual.sizes[axis].constant() == 1 || gives(expected.strides[axis], actual.strides[axis])) continue;
      // Strides say nothing about an empty tensor, but what a stride of 0 repeats has to exist.
      if (expected.strides[axis] == 0 || !is_empty(actual)) return false;
    }
    return true;
  }

  bool miss_layout(int input) {
    return miss([&] {
      const auto text = [](const Layout& layout) {
        return fmt::format("{}{} with strides {}", layout.dtype, ir::to_string(layout.sizes),
                           ir::to_string(layout.strides));
      };
      return fmt::format("{} changed from {} to {}", guards_.input_name(input), text(*guards_.inputs[input].layout),
                         text(*binding_.inputs[input]->layout));
    });
  }

  bool check_layouts() {
    for (int i = 0; i < std::ssize(guards_.inputs); ++i) {
      const Layout* expected = guards_.inputs[i].layout.get();
      if (expected != nullptr && !count(fits(*expected, *binding_.inputs[i]->layout))) return miss_layout(i);
    }
    return true;
  }

  bool check_sizes() {
    for (const SizeGuard& guard : guards_.sizes) {
      if (!guard.holds(binding_.symbols)) return miss([&] { return "it no longer holds that " + to_string(guard); });
    }
    return true;
  }

  bool check_aliasing() {
    if (guards_.varying_slots.empty()) return true;
    auto& storages = binding_.storages;
    storages.clear();
    for (const int slot : guards_.varying_slots) {
      storages.emplace_back(binding_.inputs[guards_.slots[slot].first_input]->storage.get(), slot);
    }
    std::ranges::sort(storages);
    for (size_t i = 0; i < storages.size(); ++i) {
      const auto [storage, slot] = storages[i];
      const auto clashes = [&](const std::pair<const Storage*, int>& other) {
        return other.first == storages[i].first &&
               (guards_.slots[storages[i].second].is_exclusive || guards_.slots[other.second].is_exclusive);
      };
      const auto fixed = std::ranges::lower_bound(guards_.fixed_slots, std::pair(storage, 0));
      if ((i > 0 && clashes(storages[i - 1])) || (fixed != guards_.fixed_slots.end() && clashes(*fixed))) {
        return miss_input(guards_.slots[slot].first_input, "now aliases another tensor, and one of them is written");
      }
    }
    return true;
  }

  bool check_contents() {
    for (const ContentsGuard& guard : guards_.contents) {
      if (!count(std::equal(guard.bytes.begin(), guard.bytes.end(), guard.locate(*binding_.inputs[guard.input]))))
        return miss_input(guard.input, "changed its value, which decides a shape");
    }
    return true;
  }

  const Guards& guards_;
  const Call& call_;
  Binding& binding_;
};

}  // namespace

const std::byte* ContentsGuard::locate(const TensorImpl& tensor) const {
  const std::byte* data = tensor.storage->data.load(std::memory_order_acquire);
  if (data == nullptr) {
    const OpScope scope("compile", Location());
    data = settle(*tensor.storage);
  }
  return is_whole ? data : data + tensor.layout->offset.constant() * element_size(tensor.layout->dtype);
}

std::string Guards::input_name(int input) const {
  std::string prefix;
  for (; inputs[input].source == Source::Grad; input = inputs[input].index) prefix += "the grad of ";
  if (inputs[input].source == Source::Argument) return prefix + arguments[inputs[input].index].name;
  return fmt::format("{}captured tensor {}", prefix,
                     std::ranges::count(inputs.begin(), inputs.begin() + input, Source::Captured, &InputGuard::source));
}

InputGuard::History history_of(const TensorImpl& tensor) {
  const Base& base = *tensor.base;
  if (tensor.is_view) {
    const OpScope scope("compile", Location());  // a thread that merely reads a view puts its steps on the tape
    return {true, base.is_leaf, has_hooks_of_a_view(tensor) ? 1U : 0U};
  }
  const Hooks* hooks = base.edge ? base.edge.node->hooks.get() : nullptr;
  // Only the hooks of a leaf become part of a trace.
  return {false, base.is_leaf, hooks == nullptr ? 0 : base.is_leaf ? hooks->stamp : 1};
}

ir::Literal literal_of(const Argument& argument) {
  if (const auto* real = std::get_if<double>(&argument.value)) return {DType::Float64, *real};
  if (const auto* size = std::get_if<const Size*>(&argument.value)) return {DType::Int64, Access::hint(**size)};
  if (const auto* scalar = std::get_if<const Scalar*>(&argument.value)) return Access::hint(**scalar);
  return {DType::Int64, std::get<int64_t>(argument.value)};
}

bool check_guards(const Guards& guards, const Call& call, Binding& binding) {
  return Checker<false>(guards, call, binding).check();
}

Miss why_guards_fail(const Guards& guards, const Call& call) {
  Binding binding;
  Checker<true> checker(guards, call, binding);
  checker.check();
  return checker.outcome;
}

}  // namespace hagane::detail
