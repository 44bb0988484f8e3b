#include "frontend/transforms/regions.h"

#include <map>
#include <set>
#include <unordered_set>

#include "frontend/core/addressing.h"
#include "frontend/core/interception.h"
#include "frontend/core/symbols.h"
#include "frontend/dispatch.h"

namespace hagane::detail {
namespace {

using Key = std::pair<const Node*, int>;

Key key_of(const Value& value) { return {value.node.get(), value.result}; }

/// The nodes that the results need, in their order. A constant from outside is copied, which lets it fold.
std::vector<const Node*> nodes_inside(const Recording& recording, std::set<Key>& seen, std::vector<Value>& captured) {
  std::unordered_set<const Node*> found;
  std::vector<const Node*> nodes;
  const auto reach = [&](const Value& value) {
    const Node& node = *value.node;
    if (!node.is_leaf() && (node.region == recording.region || node.op == ir::Op::Constant)) {
      if (found.insert(&node).second) nodes.push_back(&node);
    } else if (std::ranges::count(recording.parameters, value) == 0 && seen.insert(key_of(value)).second) {
      captured.push_back(value);
    }
  };
  std::ranges::for_each(recording.results, reach);
  for (size_t next = 0; next < nodes.size();) std::ranges::for_each(nodes[next++]->operands, reach);
  std::ranges::sort(nodes, {}, &Node::serial);
  return nodes;
}

ir::Graph graph_of(const Recording& recording, const std::vector<const Node*>& nodes,
                   const std::vector<Value>& captured) {
  ir::Graph graph = empty_region();
  std::map<Key, ir::Value> values;
  for (const std::vector<Value>* inputs : {&recording.parameters, &captured}) {
    for (const Value& input : *inputs)
      values[key_of(input)] = graph.add_input(fmt::format("x{}", graph.inputs().size()), input.type());
  }
  for (const Node* node : nodes) {
    ir::Node copy = {node->op, {}, node->attributes, node->types, node->origin};
    for (const Value& operand : node->operands) copy.operands.push_back(values.at(key_of(operand)));
    const ir::NodeId id = graph.append(std::move(copy)).node;
    for (int result = 0; result < std::ssize(node->types); ++result) values[{node, result}] = {id, result};
  }
  for (const Value& result : recording.results)
    graph.outputs.push_back({fmt::format("y{}", graph.outputs.size()), values.at(key_of(result))});
  return graph;
}

}  // namespace

Regions close_over(std::span<const Recording> recordings) {
  Regions regions;
  std::set<Key> seen;
  std::vector<std::vector<const Node*>> nodes;
  for (const Recording& recording : recordings) nodes.push_back(nodes_inside(recording, seen, regions.captured));
  for (size_t i = 0; i < recordings.size(); ++i)
    regions.graphs.push_back(graph_of(recordings[i], nodes[i], regions.captured));
  return regions;
}

ir::Graph empty_region() {
  ir::Graph graph;
  if (context().symbols == nullptr) return graph;
  for (const int64_t hint : context().symbols->hints())
    graph.symbols.push_back({fmt::format("s{}", graph.symbols.size()), std::max<int64_t>(hint, 1)});
  return graph;
}

void add_edges_leaving(uint64_t region, std::span<const Edge> results, std::vector<Edge>& found) {
  const auto note = [&](const Edge& edge) {
    if (edge && edge.node->region != region && std::ranges::count(found, edge) == 0) found.push_back(edge);
  };
  std::ranges::for_each(results, note);
  for (const TapeNode* node : reachable_nodes(results, region)) {
    if (node->region == region) std::ranges::for_each(node->inputs, note);
  }
}

std::vector<Variable> record_call(ir::Callee callee, std::vector<Value> operands,
                                  const std::shared_ptr<TapeNode>& taped) {
  const Value first =
      make_node(ir::Op::Call, std::move(operands), call_attributes(std::move(callee), current_origin()));
  return intercept(first, results_of(first, taped), nullptr);
}

std::vector<Edge> edges_of(const std::vector<Variable>& variables) {
  std::vector<Edge> edges(variables.size());
  std::ranges::transform(variables, edges.begin(), &Variable::edge);
  return edges;
}

Variable read_result(const Tensor& result) {
  if (!result.defined()) fail("the function gives an undefined tensor");
  return crop(read(impl_of(result)), shape_of(result));
}

}  // namespace hagane::detail
