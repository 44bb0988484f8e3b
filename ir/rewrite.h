// What passes over a Graph are made of.
#pragma once

#include <functional>
#include <vector>

#include "ir/graph.h"

namespace hagane::ir {

/// One T for each value that a graph has when the map is made.
template <class T>
class ValueMap {
 public:
  explicit ValueMap(const Graph& graph) : first_(graph.size() + 1) {
    for (NodeId id = 0; id < graph.size(); ++id) first_[id + 1] = first_[id] + graph[id].types.size();
    items_.resize(first_.back());
  }

  decltype(auto) operator[](Value value) { return items_[first_[value.node] + value.result]; }
  decltype(auto) operator[](Value value) const { return items_[first_[value.node] + value.result]; }

 private:
  std::vector<size_t> first_;
  std::vector<T> items_;
};

/// All the results of a node.
std::vector<Value> results_of(const Graph& graph, NodeId id);

/// The outputs, then the values of the updates.
std::vector<Value> roots_of(const Graph& graph);

/// For each node, whether one of `roots` depends on it.
std::vector<bool> needed_for(const Graph& graph, std::span<const Value> roots);

/// For each node, how many operands and roots are its results.
std::vector<int> count_readers(const Graph& graph);

/// A new graph that is made of nodes of another, in any order in which they can run.
class GraphCopy {
 public:
  /// It starts with the symbols.
  explicit GraphCopy(const Graph& source) : source_(source), renamed_(source.size()) { graph.symbols = source.symbols; }

  /// Makes an input stand for the port's node, which has one result.
  void add_input(const Port& port);
  /// Copies a node whose operands have copies, unless it has one itself.
  void add(NodeId id);
  void add_outputs(std::span<const Port> ports);
  /// Adds all the source's outputs and updates, and gives the graph.
  Graph finish() &&;

  /// Makes `copy`, which is a first result, stand for the node.
  void replace(NodeId id, Value copy) { renamed_[id] = copy; }
  Value operator[](Value value) const { return {renamed_[value.node].node, value.result}; }

  Graph graph;

 private:
  const Graph& source_;
  std::vector<Value> renamed_;
};

/// Gets a node whose operands are already values of `target`, and gives the values that stand for its results.
using NodeRewriter = std::function<std::vector<Value>(Graph& target, Node node)>;

/// A new graph with the same symbols, inputs, outputs and updates, made by `replace` from each node that they depend
/// on, in order.
Graph rewrite(const Graph& graph, const NodeRewriter& replace);
/// Likewise, with the id that each node has in `graph`.
Graph rewrite_by_id(const Graph& graph,
                    const std::function<std::vector<Value>(Graph& target, Node node, NodeId id)>& replace);

/// The rewriter that changes nothing.
std::vector<Value> copy_node(Graph& target, Node node);

/// Keeps the inputs, and whatever the outputs and updates depend on.
inline Graph remove_dead_nodes(const Graph& graph) { return rewrite(graph, copy_node); }

}  // namespace hagane::ir
