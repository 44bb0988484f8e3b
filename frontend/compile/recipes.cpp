#include "frontend/compile/recipes.h"

#include "frontend/core/tape_search.h"

namespace hagane::detail {
namespace {

bool is_static(const ir::Shape& shape) { return std::ranges::all_of(shape, &ir::Expr::is_constant); }

Sized<Layout> sized(const Layout& layout) {
  const Layout known = {layout.dtype, simplified_shape(layout.sizes), simplified_shape(layout.strides),
                        simplified_size(layout.offset)};
  return {std::make_shared<const Layout>(known),
          is_static(known.sizes) && is_static(known.strides) && known.offset.is_constant()};
}

bool is_sink_of_an_input(TapeNode& node) {
  const Sink* sink = as_sink(node);
  const std::shared_ptr<Base> base = sink != nullptr ? sink->base.lock() : nullptr;
  return base && base->input >= 0;
}

class OutcomeBuilder {
 public:
  explicit OutcomeBuilder(const Trace& trace) : trace_(trace) {}

  Outcome build(const Items& results) && {
    for (const Item& result : results) std::visit([&](const auto& leaf) { add_result(leaf); }, result);
    for (int i = 0; i < std::ssize(trace_.inputs); ++i) {
      if (trace_.inputs[i].stand_in) add_effects(i);
    }
    for (const auto& [input, tensor] : recipes().grads) {
      const int output = tensor >= 0 ? recipes().tensors[tensor].output : -1;
      if (output < 0 || uses_[output] > 1 || trace_.guards.inputs[input].has_grad.value_or(false)) continue;
      const Recipes::NewTensor& grad = recipes().tensors[tensor];
      if (grad.is_view || recipes().bases[grad.base].tangent >= 0) continue;
      recipes().storages[output].reusable_grad = input;
      recipes().storages[output].base = grad.base;
    }
    return std::move(outcome_);
  }

 private:
  Recipes& recipes() { return outcome_.recipes; }

  void add_result(int64_t value) { recipes().results.emplace_back(std::in_place_type<int64_t>, value); }
  void add_result(double value) { recipes().results.emplace_back(value); }
  void add_result(const Size& size) { recipes().results.emplace_back(to_expr(size)); }
  void add_result(const Tensor& tensor) {
    recipes().results.emplace_back(Recipes::TensorResult{add_tensor(tensor.defined() ? &impl_of(tensor) : nullptr)});
  }
  void add_result(const Scalar& scalar) {
    Recipes::ScalarResult result = {Access::hint(scalar)};
    if (const TracedScalar* traced = traced_here(scalar)) {
      result = traced->argument >= 0 ? Recipes::ScalarResult{traced->argument}
                                     : Recipes::ScalarResult{to_expr(traced->size)};
    }
    recipes().results.emplace_back(std::move(result));
  }

  void add_effects(int input) {
    const Base& base = *trace_.inputs[input].stand_in->base;
    if (trace_.inputs[input].is_grad_replaced) {
      const int tensor = add_tensor(base.grad.get());
      recipes().grads.push_back({input, tensor});
    }
    if (const int tangent = trace_.is_history_changed(input) ? add_tangent(base) : -1; tangent >= 0) {
      recipes().histories.push_back({input, tangent});
    }
  }

  int add_tangent(const Base& base) {
    if (spent_.from(base.edge) != nullptr || inputs_.from(base.edge) == nullptr) return -1;
    outcome_.tangents.push_back({base.edge, {base.layout->dtype, base.layout->sizes}});
    return static_cast<int>(outcome_.tangents.size()) - 1;
  }

  int add_storage(const Storage& storage) {
    const auto [found, is_new] = numbers_.try_emplace(&storage, recipes().storages.size());
    if (is_new) {
      const ir::TensorType& type = storage.value.type();
      const bool fixed = is_static(type.shape);
      recipes().storages.push_back({{std::make_shared<const ir::TensorType>(type), fixed},
                                    fixed ? concrete_bytes(type) : 0,
                                    storage.value.node->origin,
                                    storage.device,
                                    storage.version && storage.version->is_needed});
      outcome_.outputs.push_back(storage.value);
      uses_.push_back(0);
    }
    ++uses_[found->second];
    return found->second;
  }

  int add_base(const Base& base) {
    const auto [found, is_new] = numbers_.try_emplace(&base, recipes().bases.size());
    if (is_new) recipes().bases.push_back({sized(*base.layout), add_tangent(base)});
    return found->second;
  }

  int add_tensor(const TensorImpl* tensor) {
    if (tensor == nullptr) return -1;
    Recipes::NewTensor recipe;
    if (trace_.is_input(*tensor)) {
      recipe.same_as = tensor->base->input;
    } else {
      recipe.slot = tensor->storage->slot;
      if (recipe.slot < 0) recipe.output = add_storage(*tensor->storage);
      recipe.input = tensor->base->input;
      if (recipe.input < 0) recipe.base = add_base(*tensor->base);
      recipe.is_view = tensor->is_view;
      if (recipe.is_view) recipe.layout = sized(*tensor->layout);
    }
    const auto [found, is_new] = numbers_.try_emplace(tensor, recipes().tensors.size());
    if (is_new) recipes().tensors.push_back(std::move(recipe));
    return found->second;
  }

  const Trace& trace_;
  TapeSearch spent_{&TapeNode::is_spent};
  TapeSearch inputs_{is_sink_of_an_input};
  Outcome outcome_;
  std::unordered_map<const void*, int> numbers_;  // of the storages, bases and tensors, each among its kind
  std::vector<int> uses_;                         // of each new storage
};

}  // namespace

Outcome describe_outcome(const Trace& trace, const Items& results) { return OutcomeBuilder(trace).build(results); }

}  // namespace hagane::detail
