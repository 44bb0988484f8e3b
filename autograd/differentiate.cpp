#include "autograd/differentiate.h"

#include <deque>

#include "autograd/rules.h"
#include "ir/composites.h"

namespace hagane::autograd {
namespace {

using ir::NodeId;
using ir::Op;
using ir::OpKind;
using ir::Term;
using ir::Value;

class Backward {
 public:
  Backward(ir::Graph& graph, std::span<const Value> targets) : graph_(graph) {
    add_slots();
    for (const Value target : targets) slot(target).active = is_floating_point(graph.type(target).dtype);
  }

  void add(Value value, const Gradient& gradient) {
    if (slot(value).active) slot(value).sum.add(gradient);
  }

  Term total(Value value) { return slot(value).sum.total(graph_.type(value).shape); }

  /// Finds which results of the nodes in [begin, end) depend on a target differentiably.
  void activate(NodeId begin, NodeId end) {
    for (NodeId id = begin; id < end; ++id) {
      if (!passes_gradients(id)) continue;
      for (int result = 0; result < std::ssize(graph_[id].types); ++result) {
        slot({id, result}).active = is_floating_point(graph_[id].types[result].dtype);
      }
    }
  }

  /// Hands the gradients at the nodes in [begin, end) down to their operands.
  void propagate(NodeId begin, NodeId end) {
    for (NodeId id = end - 1; id >= begin; --id) {
      if (passes_gradients(id)) step_back(id);
    }
  }

 private:
  struct Slot {
    bool active = false;  // whether a gradient here would lead to a target
    GradientSum sum;
  };

  Slot& slot(Value value) { return slots_[value.node][value.result]; }

  void add_slots() {
    for (auto id = static_cast<NodeId>(slots_.size()); id < graph_.size(); ++id)
      slots_.emplace_back(graph_[id].types.size());
  }

  bool passes_gradients(NodeId id) {
    const ir::Node& node = graph_[id];
    if (node.op == Op::Detach || node.op == Op::Bitcast) return false;
    return std::ranges::any_of(node.operands, [&](Value operand) { return slot(operand).active; });
  }

  void step_back(NodeId id) {
    const ir::Node& node = graph_[id];
    ir::Terms arrived;
    for (int result = 0; result < std::ssize(node.types); ++result) arrived.push_back(total({id, result}));
    const auto count = std::ranges::count_if(arrived, [](const Term& term) { return static_cast<bool>(term); });
    if (count == 0) return;

    // Stated rules cover only the first result. The others get gradients when a backward form is differentiated.
    const std::optional<Gradients> gradients = count == 1 && arrived[0] ? apply_rule(id, arrived[0]) : std::nullopt;
    if (!gradients) return step_through_expansion(node, arrived);
    for (size_t i = 0; i < gradients->size(); ++i) add(node.operands[i], (*gradients)[i]);
  }

  std::optional<Gradients> apply_rule(NodeId id, const Term& gradient) {
    const ir::Node& node = graph_[id];
    Step step = {Term(graph_, {id}, node.origin), Term(graph_, gradient.value(), node.origin), {}};
    for (const Value operand : node.operands) step.wanted.push_back(slot(operand).active);
    if (info(node.op).kind == OpKind::Composite) return composite_rule(step);
    return is_pointwise(node.op) ? pointwise_rule(step) : structural_rule(step);
  }

  /// Expansions hold only primitives, so this recurses once.
  void step_through_expansion(const ir::Node& node, const ir::Terms& arrived) {
    const NodeId begin = graph_.size();
    const std::vector<Value> results = expand(graph_, node.op, node.operands, node.attributes, node.origin);
    const NodeId end = graph_.size();
    add_slots();
    activate(begin, end);
    for (size_t i = 0; i < results.size(); ++i) add(results[i], arrived[i]);
    propagate(begin, end);
  }

  ir::Graph& graph_;
  std::deque<std::vector<Slot>> slots_;
};

}  // namespace

std::vector<Value> differentiate(ir::Graph& graph, std::span<const Value> outputs, std::span<const Value> tangents,
                                 std::span<const Value> targets) {
  ir::ensure(outputs.size() == tangents.size(), "each output needs one tangent");
  const NodeId end = graph.size();
  Backward backward(graph, targets);
  backward.activate(0, end);
  for (size_t i = 0; i < outputs.size(); ++i) {
    ir::ensure(graph.type(tangents[i]) == graph.type(outputs[i]), "a tangent differs in type from its output");
    backward.add(outputs[i], Term(graph, tangents[i], graph.producer(outputs[i]).origin));
  }
  backward.propagate(0, end);

  std::vector<Value> gradients;
  for (const Value target : targets) gradients.push_back(backward.total(target).value());
  return gradients;
}

}  // namespace hagane::autograd
