#include "ir/rewrite.h"

namespace hagane::ir {

std::vector<Value> results_of(const Graph& graph, NodeId id) {
  std::vector<Value> results;
  for (int result = 0; result < std::ssize(graph[id].types); ++result) results.push_back({id, result});
  return results;
}

std::vector<Value> roots_of(const Graph& graph) {
  std::vector<Value> roots;
  for (const Port& output : graph.outputs) roots.push_back(output.value);
  for (const Update& update : graph.updates) roots.push_back(update.value);
  return roots;
}

std::vector<bool> needed_for(const Graph& graph, std::span<const Value> roots) {
  std::vector<bool> needed(graph.size());
  for (const Value root : roots) needed[root.node] = true;
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    if (!needed[id]) continue;
    for (const Value operand : graph[id].operands) needed[operand.node] = true;
  }
  return needed;
}

std::vector<int> count_readers(const Graph& graph) {
  std::vector<int> readers(graph.size());
  for (const Value root : roots_of(graph)) ++readers[root.node];
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (const Value operand : graph[id].operands) ++readers[operand.node];
  }
  return readers;
}

void GraphCopy::add_input(const Port& port) {
  renamed_[port.value.node] = graph.add_input(port.name, source_.type(port.value), source_.producer(port.value).origin);
}

void GraphCopy::add(NodeId id) {
  if (renamed_[id]) return;
  Node node = source_[id];
  for (Value& operand : node.operands) operand = (*this)[operand];
  renamed_[id] = graph.append(std::move(node));
}

void GraphCopy::add_outputs(std::span<const Port> ports) {
  for (const auto& [name, value] : ports) graph.outputs.push_back({name, (*this)[value]});
}

Graph GraphCopy::finish() && {
  add_outputs(source_.outputs);
  for (const auto& [input, value] : source_.updates) graph.updates.push_back({input, (*this)[value]});
  return std::move(graph);
}

Graph rewrite(const Graph& graph, const NodeRewriter& replace) {
  return rewrite_by_id(graph,
                       [&](Graph& target, Node node, NodeId /*id*/) { return replace(target, std::move(node)); });
}

Graph rewrite_by_id(const Graph& graph,
                    const std::function<std::vector<Value>(Graph& target, Node node, NodeId id)>& replace) {
  const std::vector<bool> needed = needed_for(graph, roots_of(graph));
  Graph target;
  target.symbols = graph.symbols;
  ValueMap<Value> renamed(graph);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].op == Op::Input) {
      const std::string& name = graph.inputs().at(target.inputs().size()).name;
      renamed[{id}] = target.add_input(name, graph[id].types[0], graph[id].origin);
    } else if (needed[id]) {
      Node node = graph[id];
      for (Value& operand : node.operands) operand = renamed[operand];
      const std::vector<Value> results = replace(target, std::move(node), id);
      for (int result = 0; result < std::ssize(results); ++result) renamed[{id, result}] = results[result];
    }
  }
  for (const Port& output : graph.outputs) target.outputs.push_back({output.name, renamed[output.value]});
  for (const Update& update : graph.updates) target.updates.push_back({update.input, renamed[update.value]});
  return target;
}

std::vector<Value> copy_node(Graph& target, Node node) {
  return results_of(target, target.append(std::move(node)).node);
}

}  // namespace hagane::ir
