#pragma once

// From recorded nodes to an ir::Graph.

#include <map>
#include <unordered_map>

#include "frontend/core/node.h"
#include "ir/graph.h"

namespace hagane::detail {

/// The roots and all that they depend on, each after its operands and otherwise in the order of creation. That is the
/// order in which eager code would run, so it keeps no more alive than eager code would.
std::vector<Node*> creation_order(std::span<Node* const> roots);

class GraphWriter {
 public:
  ir::Graph graph;
  /// If set, it is applied to every size on its way into the graph.
  std::function<ir::Expr(const ir::Expr&)> rename;

  /// Makes a leaf the graph's next input.
  void add_input(const Value& leaf, std::string name);
  /// Makes inputs of the leaves that `nodes` read and that are not inputs yet, and gives them.
  std::vector<Value> add_leaves(std::span<Node* const> nodes, std::string_view prefix);
  /// Appends those of `nodes` that are not in the graph yet. Their leaves must be inputs.
  void append(std::span<Node* const> nodes);

  /// The position of a leaf among the inputs, or -1.
  int input_index(const Value& leaf) const;
  ir::Value find(const Node& node, int result) const;
  ir::Value operator[](const Value& value) const { return find(*value.node, value.result); }

 private:
  ir::TensorType renamed(ir::TensorType type) const;

  std::map<std::pair<const Node*, int>, int> inputs_;
  std::unordered_map<const Node*, ir::Value> first_results_;
};

}  // namespace hagane::detail
