#include "frontend/compile/traced_tape.h"

#include <unordered_set>

#include "frontend/core/context.h"
#include "frontend/core/linearize.h"

namespace hagane::detail {
namespace {

/// Copies nodes and tape nodes, each after those that it refers to, with numbers for their symbols.
class Copier {
 public:
  explicit Copier(std::span<const int64_t> symbols) : symbols_(symbols) {}

  void replace(const Value& placeholder, const Value& value) { values_[placeholder.node.get()] = value; }

  void copy(const Node& node) {
    const bool is_parameter = node.op == ir::Op::Input && node.region != 0;
    if (node.is_leaf() && !is_parameter) return;
    const ScopedValue region(context().region, node.region != 0 ? node.region : context().region);
    std::vector<Value> operands = node.operands;
    for (Value& operand : operands) rename(operand);
    values_[&node] =
        make_node(node.op, std::move(operands), concrete(node.attributes), concrete(node.types), node.origin);
  }

  void copy(const TapeNode& node) {
    const std::shared_ptr<TapeNode> clone = tape_[&node] = node.clone();
    clone->inputs = find(node.inputs);
    clone->visit({[&](Value& value) { rename(value); }, [&](Edge& edge) { edge = find({edge}).front(); },
                  [&](const ir::Expr& size) { return ir::evaluate(size, symbols_); }});
  }

  std::vector<Edge> find(std::vector<Edge> edges) const {
    for (Edge& edge : edges) {
      if (edge) edge.node = tape_.at(edge.node.get());
    }
    return edges;
  }

 private:
  void rename(Value& value) const {
    const auto found = values_.find(value.node.get());
    if (found != values_.end()) value = {found->second.node, found->second.result + value.result};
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
    : results_(std::move(results)), sinks_(std::move(sinks)) {
  std::vector<Node*> saved;
  std::unordered_set<const TapeNode*> seen;
  const TapeVisitor collect = {[&](const Value& value) {
                                 if (value) saved.push_back(value.node.get());
                               },
                               [&](const Edge& edge) {
                                 if (edge && seen.insert(edge.node.get()).second) tape_.push_back(edge.node.get());
                               }};
  std::ranges::for_each(results_, collect.edge);
  for (size_t next = 0; next < tape_.size();) {
    TapeNode& node = *tape_[next++];
    std::ranges::for_each(node.inputs, collect.edge);
    node.visit(collect);
  }
  std::ranges::sort(tape_, {}, &TapeNode::serial);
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
  for (const TapeNode* node : tape_) copier.copy(*node);

  const std::vector<Edge> sinks = copier.find(sinks_);
  std::vector<Variable> gradients = propagate_to(sinks, copier.find(results_), std::move(tangents), true);
  for (size_t i = 0; i < sinks.size(); ++i) sinks[i].node->inputs = {edges[i]};
  return gradients;
}

}  // namespace hagane::detail
