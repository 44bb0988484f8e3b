#include "frontend/core/linearize.h"

#include <unordered_set>

namespace hagane::detail {

std::vector<Node*> creation_order(std::span<Node* const> roots) {
  std::unordered_set<const Node*> waiting;
  std::vector<Node*> nodes;
  const auto reach = [&](Node* node) {
    if (waiting.insert(node).second) nodes.push_back(node);
  };
  std::ranges::for_each(roots, reach);
  for (size_t next = 0; next < nodes.size();) {
    for (const Value& operand : nodes[next++]->operands) reach(operand.node.get());
  }
  std::ranges::sort(nodes, {}, &Node::serial);

  // A replaced placeholder is older than its operand, so sorting alone is not enough.
  std::vector<Node*> order;
  order.reserve(nodes.size());
  std::vector<std::pair<Node*, size_t>> path;
  for (Node* start : nodes) {
    if (waiting.erase(start) != 0) path.emplace_back(start, 0);
    while (!path.empty()) {
      Node* node = path.back().first;
      if (const size_t next = path.back().second++; next < node->operands.size()) {
        Node* operand = node->operands[next].node.get();
        if (waiting.erase(operand) != 0) path.emplace_back(operand, 0);
      } else {
        order.push_back(node);
        path.pop_back();
      }
    }
  }
  return order;
}

void GraphWriter::add_input(const Value& leaf, std::string name) {
  inputs_.emplace(std::pair(leaf.node.get(), leaf.result), graph.inputs().size());
  graph.add_input(std::move(name), renamed(leaf.type()));
}

std::vector<Value> GraphWriter::add_leaves(std::span<Node* const> nodes, std::string_view prefix) {
  std::vector<Value> leaves;
  for (const Node* node : nodes) {
    for (const Value& operand : node->operands) {
      if (!operand.node->is_computed() || input_index(operand) >= 0) continue;
      add_input(operand, fmt::format("{}{}", prefix, leaves.size()));
      leaves.push_back(operand);
    }
  }
  return leaves;
}

void GraphWriter::append(std::span<Node* const> nodes) {
  for (const Node* node : nodes) {
    if (node->is_leaf() || first_results_.contains(node)) continue;
    ir::Node copy = {node->op, {}, rename ? node->attributes.with_sizes(rename) : node->attributes, {}, node->origin};
    for (const Value& operand : node->operands) copy.operands.push_back((*this)[operand]);
    for (const ir::TensorType& type : node->types) copy.types.push_back(renamed(type));
    const bool changes_nothing = copy.op == ir::Op::Reshape && graph.type(copy.operands[0]) == copy.types[0];
    first_results_[node] = changes_nothing ? copy.operands[0] : graph.append(std::move(copy));
  }
}

ir::TensorType GraphWriter::renamed(ir::TensorType type) const {
  if (rename) std::ranges::transform(type.shape, type.shape.begin(), rename);
  return type;
}

int GraphWriter::input_index(const Value& leaf) const {
  const auto found = inputs_.find({leaf.node.get(), leaf.result});
  return found == inputs_.end() ? -1 : found->second;
}

ir::Value GraphWriter::find(const Node& node, int result) const {
  if (node.is_leaf()) {
    const auto found = inputs_.find({&node, result});
    ir::ensure(found != inputs_.end(), "a leaf is not an input of the graph");
    return graph.inputs()[found->second].value;
  }
  const ir::Value first = first_results_.at(&node);
  return {first.node, first.result + result};
}

}  // namespace hagane::detail
