#include "frontend/core/replay.h"

namespace hagane::detail {

std::vector<Variable> record_graph(const ir::Graph& graph, Known known, std::span<const ir::Value> wanted,
                                   const Replay& replay) {
  known.resize(graph.size());
  std::vector<bool> needed(graph.size());
  const auto need = [&](ir::Value value) {
    if (value && !known[value.node].empty()) replay.on_read(value);
    if (value && known[value.node].empty()) needed[value.node] = true;
  };
  std::ranges::for_each(wanted, need);
  for (ir::NodeId id = graph.size() - 1; id >= 0; --id) {
    if (needed[id]) std::ranges::for_each(graph[id].operands, need);
  }

  const auto find = [&](ir::Value value) { return value ? known[value.node][value.result] : Variable{}; };
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    if (!needed[id]) continue;
    const ir::Node& node = graph[id];
    ir::ensure(node.op != ir::Op::Input, "a derivative reads a value that was not saved");
    std::vector<Variable> operands(node.operands.size());
    std::ranges::transform(node.operands, operands.begin(), find);
    known[id] =
        replay.finish(make_node(node.op, values_of(operands), node.attributes, node.types, node.origin), operands);
  }
  std::vector<Variable> variables(wanted.size());
  std::ranges::transform(wanted, variables.begin(), find);
  return variables;
}

}  // namespace hagane::detail
