#include "passes/freezing/join_matmuls.h"

#include <algorithm>
#include <map>

#include "ir/rewrite.h"
#include "ir/term.h"
#include "passes/freezing/fixed_values.h"
#include "passes/simplify.h"

namespace hagane::passes {
namespace {

using ir::Graph;
using ir::Node;
using ir::NodeId;
using ir::Op;
using ir::Term;
using ir::Value;

constexpr int64_t kMostRows = 32;
/// A matrix this small saves less than an epilogue that has to run by itself costs.
constexpr int64_t kFewestWeights = 1 << 14;

/// Matmuls by their left operand.
using Groups = std::map<Value, std::vector<NodeId>>;

Groups find_groups(const Graph& graph, FixedValues& fixed) {
  Groups groups;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.op != Op::Matmul || node.types[0].rank() != 2) continue;
    const Value weights = node.operands[1];
    if (fixed.contains(graph, node.operands[0]) || !fixed.contains(graph, weights)) continue;
    const ir::Expr& rows = node.types[0].shape[0];
    // Joining after a cast would store the weights wider than they are.
    const Op source = graph.producer(weights).op;
    const bool is_plain = source != Op::Cast && source != Op::Broadcast && source != Op::Constant;
    if (is_plain && rows.is_constant() && rows.constant() <= kMostRows &&
        ir::element_count(graph.type(weights).shape).constant() >= kFewestWeights)
      groups[node.operands[0]].push_back(id);
  }
  std::erase_if(groups, [](const auto& group) { return group.second.size() < 2; });
  return groups;
}

}  // namespace

Graph join_matmuls(const Graph& graph, std::span<const int> frozen) {
  FixedValues fixed(frozen);
  const Groups groups = find_groups(graph, fixed);
  if (groups.empty()) return graph;

  ir::GraphCopy copy(graph);
  const auto join = [&](Value left, const std::vector<NodeId>& members) {
    const auto term = [&](Value value) { return Term(copy.graph, copy[value], graph[members[0]].origin); };
    ir::Terms weights;
    for (const NodeId member : members) weights.push_back(term(graph[member].operands[1]));
    const Term product = matmul(term(left), concat(weights, 1));
    ir::Expr start = 0;
    for (size_t i = 0; i < members.size(); start += weights[i++].size(1))
      copy.replace(members[i], slice(product, 1, start, weights[i].size(1)).value());
  };

  // All weights come first, since a group runs where its first member did.
  for (const ir::Port& input : graph.inputs()) copy.add_input(input);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (fixed.contains(graph, {id})) copy.add(id);
  }
  for (NodeId id = 0; id < graph.size(); ++id) {
    const auto group = graph[id].op == Op::Matmul ? groups.find(graph[id].operands[0]) : groups.end();
    if (group != groups.end() && group->second[0] == id) join(group->first, group->second);
    copy.add(id);
  }
  return simplify(std::move(copy).finish());
}

}  // namespace hagane::passes
