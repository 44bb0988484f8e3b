#include "ir/onto_inputs.h"

#include <algorithm>

namespace hagane::ir {

Graph onto_inputs(const Graph& graph, Graph frame, std::span<const int> positions) {
  frame.symbols = graph.symbols;
  std::vector<NodeId> renamed(graph.size());
  for (size_t i = 0; i < positions.size(); ++i)
    renamed[graph.inputs()[i].value.node] = frame.inputs()[positions[i]].value.node;
  const auto rename = [&](Value value) { return Value{renamed[value.node], value.result}; };
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].op == Op::Input) continue;
    Node node = graph[id];
    std::ranges::transform(node.operands, node.operands.begin(), rename);
    renamed[id] = frame.append(std::move(node)).node;
  }
  for (const auto& [name, value] : graph.outputs) frame.outputs.push_back({name, rename(value)});
  for (const auto& [input, value] : graph.updates) frame.updates.push_back({positions[input], rename(value)});
  return frame;
}

}  // namespace hagane::ir
