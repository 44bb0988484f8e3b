// A call of a compiled function. With settled inputs and no backward it does not take the recorder's lock, and
// all that it needs is recycled from earlier calls.

#include <ranges>

#include "frontend/compile/concrete.h"
#include "frontend/compile/entry.h"
#include "frontend/compile/of_this_thread.h"
#include "frontend/core/evaluate.h"
#include "frontend/core/flush.h"
#include "frontend/core/random.h"

namespace hagane::detail {
namespace {

/// Vectors that keep their capacity from call to call.
struct Scratch {
  std::vector<void*> sources;
  std::vector<void*> destinations;
  std::vector<uint64_t> scalars;
  std::vector<int64_t> symbols;
  std::vector<std::shared_ptr<Storage>> storages;  // null where an old grad is reused
  std::vector<std::shared_ptr<Base>> bases;
  std::vector<std::shared_ptr<TensorImpl>> tensors;
};

std::shared_ptr<const Layout> layout_at(const Sized<Layout>& sized, std::span<const int64_t> symbols) {
  return sized.is_static ? sized.value : concrete_layout(*sized.value, symbols);
}

std::byte* prepare(Storage& storage, bool is_updated) {
  const OpScope scope("compile", Location());
  std::byte* data = settle(storage);
  if (is_updated) {
    release_readers(storage);
    note_write(storage);
  }
  return data;
}

bool overlap(const Storage& a, const Storage& b) {
  const auto start = [](const Storage& storage) { return reinterpret_cast<intptr_t>(storage.memory->data()); };
  return start(a) < start(b) + concrete_bytes(*b.type) && start(b) < start(a) + concrete_bytes(*a.type);
}

class Runner {
 public:
  Runner(const Entry& entry, const Call& call, const Binding& binding, Scratch& scratch)
      : entry_(entry), recipes_(entry.recipes), call_(call), binding_(binding), scratch_(scratch) {}
  ~Runner() {
    scratch_.storages.clear();
    scratch_.bases.clear();
    scratch_.tensors.clear();
  }
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;

  std::optional<Items> run() {
    if (!gather_slots()) return std::nullopt;
    gather_numbers();
    if (context().detects_anomalies) [[unlikely]] {
      if (const auto anomaly = entry_.anomalies->find(scratch_.sources, scratch_.symbols)) throw Error(*anomaly);
    }
    if (entry_.joint_check) [[unlikely]]
      entry_.joint_check->run(scratch_.sources, scratch_.symbols);
    allocate_outputs();
    const std::shared_ptr<TapeNode> node = entry_.backward ? prepare_backward() : nullptr;
    entry_.forward.run(scratch_.sources, scratch_.destinations, scratch_.symbols);
    make_tensors(node);
    Items results = make_results();
    replay_effects(node);
    return results;
  }

 private:
  const std::shared_ptr<Storage>& storage_of(const Slot& slot) const {
    return binding_.inputs[slot.first_input]->storage;
  }

  bool gather_slots() {
    const std::vector<Slot>& slots = entry_.guards.slots;
    scratch_.sources.resize(slots.size());
    bool writes_exposed = false;
    for (size_t i = 0; i < slots.size(); ++i) {
      const Slot& slot = slots[i];
      const TensorImpl& tensor = *binding_.inputs[slot.first_input];
      Storage& storage = *tensor.storage;
      std::byte* data = storage.data.load(std::memory_order_acquire);
      // Other threads may be recording reads of a storage, unless this call writes it.
      const auto has_readers = [&] { return storage.value || storage.version || storage.is_unspecified; };
      if (data == nullptr || (slot.is_updated && has_readers())) data = prepare(storage, slot.is_updated);
      if (!slot.is_whole) data += tensor.layout->offset.constant() * element_size(tensor.layout->dtype);
      scratch_.sources[i] = data;
      writes_exposed |= slot.is_updated && storage.is_exposed;
    }
    return !writes_exposed ||
           std::ranges::none_of(slots, [&](const Slot& slot) { return overwrites_another_input(slot); });
  }

  bool overwrites_another_input(const Slot& slot) const {
    if (!slot.is_updated || !storage_of(slot)->is_exposed) return false;
    return std::ranges::any_of(entry_.guards.slots, [&](const Slot& other) {
      return &other != &slot && storage_of(other)->is_exposed && overlap(*storage_of(slot), *storage_of(other));
    });
  }

  void gather_numbers() {
    for (const Value& constant : entry_.constants) scratch_.sources.push_back(constant.memory()->data());
    const Streams streams = entry_.random_draws > 0 ? reserve_streams(entry_.random_draws) : Streams{};
    scratch_.scalars.resize(entry_.scalars.size());
    for (size_t i = 0; i < entry_.scalars.size(); ++i) {
      const auto [kind, index] = entry_.scalars[i];
      if (kind == ScalarSource::Kind::Argument) {
        scratch_.scalars[i] = literal_of(call_.arguments[index]).bits();
      } else {
        scratch_.scalars[i] = kind == ScalarSource::Kind::Seed ? streams.seed : streams.first + index;
      }
      scratch_.sources.push_back(&scratch_.scalars[i]);
    }
    scratch_.symbols.clear();
    for (const int symbol : entry_.program_symbols) scratch_.symbols.push_back(binding_.symbols[symbol]);
  }

  /// The memory of the grad that this entry made last time, if nobody could tell that it is overwritten.
  std::byte* old_grad_memory(const Recipes::NewStorage& recipe) const {
    if (recipe.reusable_grad < 0) return nullptr;
    const std::shared_ptr<TensorImpl>& grad = binding_.inputs[recipe.reusable_grad]->base->grad;
    if (grad.use_count() != 1 || grad->is_view || grad->base->edge) return nullptr;
    const Storage& storage = *grad->storage;
    const bool is_private = grad->storage.use_count() == 1 && !storage.value && !storage.version && !storage.is_exposed;
    const bool is_ours = storage.type == recipe.type.value && grad->layout == recipes_.bases[recipe.base].layout.value;
    return is_private && is_ours ? storage.data.load(std::memory_order_relaxed) : nullptr;
  }

  void allocate_outputs() {
    scratch_.destinations.clear();
    for (const Recipes::NewStorage& recipe : recipes_.storages) {
      if (std::byte* data = old_grad_memory(recipe)) {
        scratch_.destinations.push_back(data);
        scratch_.storages.emplace_back();
        continue;
      }
      std::shared_ptr<const ir::TensorType> type = recipe.type.value;
      if (!recipe.type.is_static) type = concrete_type(*type, binding_.symbols);
      auto memory = std::allocate_shared<Memory>(Recycling<Memory>(), recipe.device,
                                                 recipe.type.is_static ? recipe.static_bytes : concrete_bytes(*type),
                                                 recipe.origin);
      scratch_.destinations.push_back(memory->data());
      scratch_.storages.push_back(make_settled_storage(std::move(type), std::move(memory)));
    }
  }

  Saved save_input(size_t input) const {
    const std::vector<Slot>& slots = entry_.guards.slots;
    if (input < slots.size()) {
      if (slots[input].is_updated && !context().detects_anomalies) return {};
      Storage& storage = *storage_of(slots[input]);
      const int64_t offset = static_cast<std::byte*>(scratch_.sources[input]) - storage.memory->data();
      if (!slots[input].is_updated) return {value_of(storage), offset};
      const Value copy = make_leaf(*storage.type, storage.memory);
      move_to_copy(copy);
      return {copy, offset};
    }
    input -= slots.size();
    if (input < entry_.constants.size()) return {entry_.constants[input]};
    return {make_scalar_leaf(ir::Literal(DType::Int64, scratch_.scalars[input - entry_.constants.size()]))};
  }

  std::shared_ptr<TapeNode> prepare_backward() {
    const Backward& backward = *entry_.backward;
    const OpScope scope("compile", Location());
    const ScopedValue taping(context().grad_enabled, true);
    SavedCall saved = {.program_symbols = scratch_.symbols, .trace_symbols = binding_.symbols};
    for (const int input : backward.saved_inputs) saved.for_program.push_back(save_input(input));
    for (const int input : backward.tape.inputs()) saved.for_tape.push_back(save_input(input));
    for (const ir::TensorType& symbolic : backward.saved_types) {
      const ir::TensorType type = at_symbols(symbolic, scratch_.symbols);
      saved.for_program.push_back(
          {make_leaf(type, std::make_shared<Memory>(backward.site.device, concrete_bytes(type), current_origin()))});
      scratch_.destinations.push_back(saved.for_program.back().value.memory()->data());
    }
    for (const Slot& slot : entry_.guards.slots) {
      if (slot.is_saved) saved.watches.push_back(watch_version(*storage_of(slot)));
    }
    for (size_t i = 0; i < recipes_.storages.size(); ++i) {
      if (recipes_.storages[i].is_saved && scratch_.storages[i])
        saved.watches.push_back(watch_version(*scratch_.storages[i]));
    }
    std::vector<Edge> edges;
    for (const int input : backward.gradient_inputs) {
      const TensorImpl& tensor = *binding_.inputs[input];
      edges.push_back(tensor.is_view ? read(tensor).edge : tensor.base->edge);
    }
    return make_backward_node(entry_.backward, std::move(edges), std::move(saved));
  }

  void make_tensors(const std::shared_ptr<TapeNode>& node) {
    scratch_.bases.resize(recipes_.bases.size());
    for (const Recipes::NewTensor& recipe : recipes_.tensors) scratch_.tensors.push_back(make_one(recipe, node));
  }

  /// Null for a reused grad.
  std::shared_ptr<TensorImpl> make_one(const Recipes::NewTensor& recipe, const std::shared_ptr<TapeNode>& node) {
    if (recipe.same_as >= 0) return binding_.inputs[recipe.same_as]->shared_from_this();
    const auto& storage =
        recipe.slot >= 0 ? storage_of(entry_.guards.slots[recipe.slot]) : scratch_.storages[recipe.output];
    if (!storage) return nullptr;
    if (recipe.input < 0 && !scratch_.bases[recipe.base]) {
      const auto& [layout, tangent] = recipes_.bases[recipe.base];
      scratch_.bases[recipe.base] =
          make_base(layout_at(layout, binding_.symbols), tangent >= 0 ? Edge{node, tangent} : Edge{});
    }
    auto tensor =
        make_impl(storage, recipe.input >= 0 ? binding_.inputs[recipe.input]->base : scratch_.bases[recipe.base]);
    if (recipe.is_view) {
      tensor->is_view = true;
      tensor->layout = tensor->anchor = layout_at(recipe.layout, binding_.symbols);
      if (recipe.input >= 0 && tensor->base->edge) {
        const OpScope scope("compile", Location());
        bypass(*binding_.inputs[recipe.input]);
      }
    }
    return tensor;
  }

  Item result(int64_t value) const { return value; }
  Item result(double value) const { return value; }
  Item result(const ir::Expr& size) const { return Size(ir::evaluate(size, binding_.symbols)); }
  Item result(const Recipes::TensorResult& recipe) const {
    return Access::wrap(recipe.tensor >= 0 ? scratch_.tensors[recipe.tensor] : nullptr);
  }
  Item result(const Recipes::ScalarResult& recipe) const {
    if (const auto* size = std::get_if<ir::Expr>(&recipe.source)) return Scalar(ir::evaluate(*size, binding_.symbols));
    if (const auto* argument = std::get_if<int>(&recipe.source))
      return to_scalar(literal_of(call_.arguments[*argument]));
    return to_scalar(std::get<ir::Literal>(recipe.source));
  }

  Items make_results() const {
    Items results;
    results.reserve(recipes_.results.size());
    for (const auto& recipe : recipes_.results) {
      results.push_back(std::visit([&](const auto& leaf) { return result(leaf); }, recipe));
    }
    return results;
  }

  void replay_effects(const std::shared_ptr<TapeNode>& node) {
    for (const auto& [input, tangent] : recipes_.histories) {
      const OpScope scope("compile", Location());
      const ScopedValue taping(context().grad_enabled, true);
      const TensorImpl& tensor = *binding_.inputs[input];
      rewrite_history(tensor, {read(tensor).value, {node, tangent}});
    }
    // Backwards, because replacing a grad may destroy a later input.
    for (const auto& [input, tensor] : recipes_.grads | std::views::reverse) {
      std::shared_ptr<TensorImpl>& grad = binding_.inputs[input]->base->grad;
      if (tensor < 0) {
        grad = nullptr;
      } else if (scratch_.tensors[tensor]) {
        grad = scratch_.tensors[tensor];
      }
    }
    for (const SettingUse& use : entry_.guards.settings) {
      if (use.written) *use.cell = *use.written;
    }
  }

  const Entry& entry_;
  const Recipes& recipes_;
  const Call& call_;
  const Binding& binding_;
  Scratch& scratch_;
};

}  // namespace

std::optional<Items> run_entry(const Entry& entry, const Call& call, const Binding& binding) {
  return Runner(entry, call, binding, of_this_thread<Scratch>()).run();
}

}  // namespace hagane::detail
