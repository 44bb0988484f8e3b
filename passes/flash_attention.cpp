#include "passes/flash_attention.h"

#include <map>

#include "ir/composites.h"
#include "ir/requirements.h"
#include "ir/rewrite.h"
#include "ir/term.h"
#include "passes/simplify.h"

namespace hagane::passes {
namespace {

using ir::Axes;
using ir::Node;
using ir::NodeId;
using ir::Op;
using ir::Value;
namespace attr = ir::attr;

/// A warp keeps 16 rows of each result in registers, and multiplies 16 columns at a time.
constexpr int64_t kNarrowestHead = 16;
constexpr int64_t kWidestHead = 128;
constexpr int kBiasGradient = 3;

bool has_kernel(const ir::Graph& graph, const Node& node) {
  if (node.op != Op::Attention && node.op != Op::AttentionBackward && !is_flash_attention(node.op)) return false;
  const size_t query = node.op == Op::Attention || node.op == Op::FlashAttention ? 0 : 3;
  const auto suits = [&](Value operand) {
    const ir::TensorType& type = graph.type(operand);
    const ir::Expr& columns = type.shape.back();
    return type.dtype != DType::Float64 && columns.is_constant() && columns.constant() >= kNarrowestHead &&
           columns.constant() <= kWidestHead;
  };
  return suits(node.operands[query]) && suits(node.operands[query + 2]);
}

std::vector<Value> flash_results(ir::Graph& graph, const Node& node) {
  const Op op = node.op == Op::Attention ? Op::FlashAttention : Op::FlashAttentionBackward;
  std::vector<Value> results;
  for (int result = 0; result < std::min<int>(std::ssize(node.types), kBiasGradient); ++result) {
    const ir::Attributes attributes = {attr::kAxes(ir::axis_range(0, node.types[result].rank())),
                                       attr::kCausal(node.attributes[attr::kCausal]), attr::kResult(result)};
    results.push_back(graph.append({op, node.operands, attributes, {node.types[result]}, named(node.origin, node.op)}));
  }
  return results;
}

}  // namespace

ir::Graph expand_all_but_attention(const ir::Graph& graph) {
  const std::vector<bool> needed = needed_for(graph, roots_of(graph));
  ir::ValueMap<bool> used(graph);
  for (const Value root : roots_of(graph)) used[root] = true;
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (const Value operand : graph[id].operands) used[operand] = used[operand] || needed[id];
  }
  return remove_dead_nodes(rewrite_by_id(graph, [&](ir::Graph& target, Node node, NodeId id) {
    const bool stays = is_flash_attention(node.op) && has_kernel(target, node);
    if (stays || info(node.op).kind != ir::OpKind::Composite) return copy_node(target, std::move(node));
    const bool needs_weights = node.op == Op::AttentionBackward && used[{id, kBiasGradient}];
    if (has_kernel(target, node) && !needs_weights) return flash_results(target, node);
    return expand(target, node.op, node.operands, node.attributes, node.origin);
  }));
}

ir::Graph lay_out_attention(const ir::Graph& graph) {
  std::map<NodeId, Axes> orders;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].op != Op::Permute) continue;
    const Node& producer = graph.producer(graph[id].operands[0]);
    const Axes& order = graph[id].attributes[attr::kAxes];
    if (is_flash_attention(producer.op) && std::ranges::is_sorted(producer.attributes[attr::kAxes]) &&
        order.back() == std::ssize(order) - 1)
      orders.try_emplace(graph[id].operands[0].node, order);
  }
  if (orders.empty()) return graph;
  return simplify(rewrite_by_id(graph, [&](ir::Graph& target, Node node, NodeId id) {
    const auto order = orders.find(id);
    if (order == orders.end()) return copy_node(target, std::move(node));
    const ir::Attributes attributes = {attr::kAxes(order->second), attr::kCausal(node.attributes[attr::kCausal]),
                                       attr::kResult(node.attributes[attr::kResult])};
    const ir::Term result(target, target.add(node.op, node.operands, attributes, node.origin), node.origin);
    return std::vector{permute(result, ir::inverse_permutation(order->second)).value()};
  }));
}

}  // namespace hagane::passes
