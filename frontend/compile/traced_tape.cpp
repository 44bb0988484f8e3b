#include "frontend/compile/traced_tape.h"

#include <ranges>
#include <unordered_set>

#include "frontend/core/linearize.h"
#include "frontend/core/op_node.h"

namespace hagane::detail {
namespace {

/// Copies nodes and tape nodes, each after those that it refers to, with numbers for their symbols.
class Copier {
 public:
  explicit Copier(std::span<const int64_t> symbols) : symbols_(symbols) {}

  void replace(const Value& placeholder, const Value& value) { values_[placeholder.node.get()] = value; }

  void copy(const Node& node) {
    if (node.is_leaf()) return;
    values_[&node] =
        make_node(node.op, find(node.operands), concrete(node.attributes), concrete(node.types), node.origin);
  }

  void copy(const TapeNode& node) {
    if (const auto* op_node = dynamic_cast<const OpNode*>(&node)) {
      const auto& [op, attributes, types, origin, saved] = op_node->record();
      const OpNode::Record record = {op, concrete(attributes), concrete(types), origin, find(saved)};
      tape_[&node] = std::make_shared<OpNode>(find(node.inputs), record);
    } else {
      tape_[&node] = std::make_shared<Sink>(std::weak_ptr<Base>());
    }
  }

  std::vector<Edge> find(std::vector<Edge> edges) const {
    for (Edge& edge : edges) {
      if (edge) edge.node = tape_.at(edge.node.get());
    }
    return edges;
  }

 private:
  std::vector<Value> find(std::vector<Value> values) const {
    for (Value& value : values) {
      const auto found = values_.find(value.node.get());
      if (found != values_.end()) value = {found->second.node, found->second.result + value.result};
    }
    return values;
  }

  ir::Attributes concrete(const ir::Attributes& attributes) const {
    return attributes.with_sizes([&](const ir::Expr& size) { return ir::evaluate(size, symbols_); });
  }

  std::vector<ir::TensorType> concrete(std::vector<ir::TensorType> types) const {
    for (ir::TensorType& type : types) type = at_symbols(type, symbols_);
    return types;
  }

  std::span<const int64_t> symbols_;
  std::unordered_map<const Node*, Value> values_;
  std::unordered_map<const TapeNode*, std::shared_ptr<TapeNode>> tape_;
};

}  // namespace

TracedTape::TracedTape(std::vector<Edge> results, std::vector<Edge> sinks, const std::vector<Value>& placeholders)
    : results_(std::move(results)), sinks_(std::move(sinks)), tape_(backward_order(results_)) {
  std::vector<Node*> saved;
  for (const TapeNode* node : tape_) {
    const auto* op_node = dynamic_cast<const OpNode*>(node);
    if (op_node == nullptr) continue;
    for (const Value& value : op_node->record().saved) {
      if (value) saved.push_back(value.node.get());
    }
  }
  nodes_ = creation_order(saved);

  const std::unordered_set<const Node*> used(nodes_.begin(), nodes_.end());
  for (int input = 0; input < std::ssize(placeholders); ++input) {
    if (!used.contains(placeholders[input].node.get())) continue;
    inputs_.push_back(input);
    placeholders_.push_back(placeholders[input]);
  }
}

std::vector<Variable> TracedTape::differentiate(const std::vector<Value>& inputs, std::span<const int64_t> symbols,
                                                std::vector<Variable> tangents, const std::vector<Edge>& edges) const {
  Copier copier(symbols);
  for (size_t i = 0; i < inputs.size(); ++i) copier.replace(placeholders_[i], inputs[i]);
  for (const Node* node : nodes_) copier.copy(*node);
  for (const TapeNode* node : tape_ | std::views::reverse) copier.copy(*node);

  const std::vector<Edge> sinks = copier.find(sinks_);
  std::vector<Variable> gradients = propagate_to(sinks, copier.find(results_), std::move(tangents), true);
  for (size_t i = 0; i < sinks.size(); ++i) sinks[i].node->inputs = {edges[i]};
  return gradients;
}

}  // namespace hagane::detail
