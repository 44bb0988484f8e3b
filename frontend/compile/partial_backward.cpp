#include "frontend/compile/partial_backward.h"

#include "ir/rewrite.h"

namespace hagane::detail {

// A backward graph is linear in its tangents, so whatever depends on none but missing ones is zero.
PartialBackward without_missing_tangents(const ir::Graph& backward, const std::vector<bool>& is_given) {
  enum class Source : uint8_t { NoTangent, MissingOnes, GivenOne };
  std::vector<Source> sources(backward.size());
  const auto tangents = std::span(backward.inputs()).last(is_given.size());
  for (size_t i = 0; i < tangents.size(); ++i)
    sources[tangents[i].value.node] = is_given[i] ? Source::GivenOne : Source::MissingOnes;

  PartialBackward partial = {{}, {}};
  ir::Graph& graph = partial.graph;
  graph.symbols = backward.symbols;
  ir::ValueMap<ir::Value> renamed(backward);
  auto input = backward.inputs().begin();
  for (ir::NodeId id = 0; id < backward.size(); ++id) {
    ir::Node node = backward[id];
    for (ir::Value& operand : node.operands) {
      sources[id] = std::max(sources[id], sources[operand.node]);
      operand = renamed[operand];
    }
    const ir::NodeId copy =
        (node.op == ir::Op::Input ? graph.add_input(input++->name, node.types[0]) : graph.append(node)).node;
    for (int result = 0; result < std::ssize(node.types); ++result) {
      const auto& [dtype, shape] = node.types[result];
      renamed[{id, result}] =
          sources[id] != Source::MissingOnes
              ? ir::Value{copy, result}
              : graph.add(ir::Op::Constant, {}, {ir::attr::kShape(shape), ir::attr::kValue({dtype, 0})});
    }
  }
  for (const ir::Port& output : backward.outputs) {
    graph.outputs.push_back({output.name, renamed[output.value]});
    partial.is_reached.push_back(sources[output.value.node] != Source::MissingOnes);
  }
  graph = remove_dead_nodes(graph);
  return partial;
}

}  // namespace hagane::detail
