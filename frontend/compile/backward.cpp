#include "frontend/compile/backward.h"

#include "frontend/anomaly/checks.h"
#include "frontend/compile/partial_backward.h"
#include "frontend/core/addressing.h"
#include "frontend/core/context.h"
#include "frontend/core/flush.h"
#include "frontend/dispatch.h"

namespace hagane::detail {
namespace {

Value as_input(const Saved& saved, const ir::TensorType& type) {
  if (!saved.value)
    fail(
        "create_graph, vmap and dispatch modes cannot go through a compiled function that overwrites an input of its "
        "derivative, nor can detect_anomaly unless it was on for the call");
  Layout place = contiguous_layout(type.dtype, type.shape);
  place.offset = saved.offset / element_size(type.dtype);
  return load({reinterpret(saved.value, type.dtype)}, place).value;
}

class CompiledNode : public TapeNode {
 public:
  CompiledNode(std::shared_ptr<Backward> backward, std::vector<Edge> edges, SavedCall saved)
      : TapeNode(std::move(edges), static_cast<int>(backward->tangent_types.size())),
        backward_(std::move(backward)),
        saved_(std::move(saved)) {}

  std::vector<Variable> backward(std::vector<Variable> tangents) override {
    for (int i = 0; i < results; ++i) {
      if (tangents[i].value && !backward_->refusals[i].empty()) throw Error(backward_->refusals[i]);
    }
    for (const Watch& watch : saved_.watches) require_unchanged(*this, watch);
    const Context& current = context();
    const bool needs_ops = current.grad_enabled || current.enclosure != nullptr || current.modes != nullptr;
    if (needs_ops) return walk_tape(std::move(tangents));
    // In the program, passes have blurred which op each value belongs to.
    if (current.detects_anomalies) check_for_anomalies(values_of(walk_tape(tangents)));
    return run_program(values_of(tangents));
  }

  std::string name() const override { return "CompiledFunctionBackward"; }
  /// Its refusals cover the nodes in it that do not.
  bool serves_shards() const override { return true; }

  void release() override {
    is_spent_ |= !saved_.for_program.empty() || !saved_.for_tape.empty();
    saved_.for_program.clear();
    saved_.for_tape.clear();
  }
  bool is_spent() const override { return is_spent_; }

 private:
  std::vector<Variable> run_program(std::vector<Value> tangents) const {
    const std::vector<int64_t>& symbols = saved_.program_symbols;
    std::vector<bool> is_given;
    for (int i = 0; i < results; ++i) {
      is_given.push_back(bool(tangents[i]));
      if (tangents[i]) continue;
      const ir::TensorType type = at_symbols(backward_->tangent_types[i], symbols);
      tangents[i] = make_constant(ir::Literal(type.dtype, 0), type.shape);
    }
    const auto computed = compute(tangents, backward_->site.device);

    std::vector<void*> sources;
    sources.reserve(saved_.for_program.size() + computed.size());
    for (const Saved& saved : saved_.for_program) sources.push_back(saved.value.memory()->data() + saved.offset);
    for (const auto& storage : computed) sources.push_back(storage->memory->data());
    std::vector<Variable> gradients;
    std::vector<void*> destinations;
    for (const ir::TensorType& symbolic : backward_->gradient_types) {
      const ir::TensorType type = at_symbols(symbolic, symbols);
      const Device device = backward_->site.outputs[gradients.size()];
      gradients.push_back({make_leaf(type, std::make_shared<Memory>(device, concrete_bytes(type), current_origin()))});
      destinations.push_back(gradients.back().value.memory()->data());
    }
    const Backward::Program& program = backward_->program(is_given);
    program.executable.run(sources, destinations, symbols);
    for (size_t i = 0; i < gradients.size(); ++i) {
      if (!program.is_reached[i]) gradients[i] = {};
    }
    return gradients;
  }

  std::vector<Variable> walk_tape(std::vector<Variable> tangents) const {
    const TracedTape& tape = backward_->tape;
    std::vector<Value> values;
    for (size_t i = 0; i < saved_.for_tape.size(); ++i) {
      values.push_back(as_input(saved_.for_tape[i], at_symbols(tape.input_type(i), saved_.trace_symbols)));
    }
    return tape.differentiate(values, saved_.trace_symbols, std::move(tangents), inputs);
  }

  std::shared_ptr<Backward> backward_;
  SavedCall saved_;
  bool is_spent_ = false;
};

}  // namespace

const Backward::Program& Backward::program(const std::vector<bool>& is_given) {
  auto found = programs_.find(is_given);
  if (found != programs_.end()) return found->second;
  PartialBackward partial = without_missing_tangents(graph_, is_given);
  found =
      programs_.emplace(is_given, Program{{std::move(partial.graph), site, log_, tuning_}, partial.is_reached}).first;
  if (first_ == nullptr) first_ = &found->second.executable;
  return found->second;
}

std::shared_ptr<TapeNode> make_backward_node(std::shared_ptr<Backward> backward, std::vector<Edge> inputs,
                                             SavedCall saved) {
  return std::make_shared<CompiledNode>(std::move(backward), std::move(inputs), std::move(saved));
}

}  // namespace hagane::detail
