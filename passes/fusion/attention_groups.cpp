#include "passes/fusion/attention_groups.h"

#include <algorithm>
#include <tuple>

#include "ir/rewrite.h"
#include "passes/fusion/view_index.h"

namespace hagane::passes {
namespace {

using ir::Node;
using ir::NodeId;
using ir::Op;
using ir::Position;
using ir::Shape;
using ir::Value;
namespace attr = ir::attr;

/// The axes of the domain that follow the batch.
enum Role : uint8_t { kQuery, kKey, kDepth, kWidth, kRoles };

/// The batch's part of `all`, which has an entry for each axis of the domain, and then that of `roles`.
std::vector<ir::Expr> pick(const std::vector<ir::Expr>& all, const std::vector<Role>& roles) {
  std::vector<ir::Expr> picked(all.begin(), all.end() - kRoles);
  for (const Role role : roles) picked.push_back(all[all.size() - kRoles + role]);
  return picked;
}

AttentionGroup start_group(const ir::Graph& graph, const Node& node) {
  const bool backward = node.op == Op::FlashAttentionBackward;
  const Shape& q = graph.type(node.operands[backward ? 3 : 0]).shape;
  const Shape& v = graph.type(node.operands[backward ? 5 : 2]).shape;
  Shape domain = q;
  domain.insert(domain.end() - 1, v.end()[-2]);
  domain.push_back(v.back());

  const Position point = ir::any_position(domain);
  std::vector<Position> operands;
  if (backward) operands = {pick(point, {kQuery, kWidth}), pick(point, {kQuery, kWidth}), pick(point, {kQuery})};
  operands.insert(operands.end(), {pick(point, {kQuery, kDepth}), pick(point, {kKey, kDepth}),
                                   pick(point, {kKey, kWidth}), Position(), pick(point, {kQuery, kKey})});
  operands.resize(node.operands.size());
  return {.domain = std::move(domain), .operands = std::move(operands), .results = {}};
}

AttentionGroup::Result locate_result(const Shape& domain, const Node& node, NodeId id) {
  using Roles = std::vector<std::vector<Role>>;
  const Roles roles = node.op == Op::FlashAttention ? Roles{{kQuery, kWidth}, {kQuery}}
                                                    : Roles{{kQuery, kDepth}, {kKey, kDepth}, {kKey, kWidth}};
  const std::vector<Role>& own = roles.at(node.attributes[attr::kResult]);
  const Position position = pick(ir::any_position(domain), own);
  Position permuted;
  for (const int64_t axis : node.attributes[attr::kAxes]) permuted.push_back(position[axis]);
  return {id, ir::flatten(position, pick(domain, own)), ir::flatten(permuted, node.types[0].shape)};
}

/// Sends the group's results straight into the concatenation, if its parts are just those.
void try_concat(const ir::Graph& graph, const std::vector<int>& readers, NodeId id, AttentionGroup& group) {
  const Node& concat = graph[id];
  if (concat.operands.size() != group.results.size()) return;
  std::vector<AttentionGroup::Result> results = group.results;
  const int64_t axis = concat.attributes[attr::kAxis];
  ir::Expr start = 0;
  for (const Value part : concat.operands) {
    const auto result = std::ranges::find(results, under_reshapes(graph, part), &AttentionGroup::Result::node);
    if (result == results.end() || readers[part.node] != 1 || readers[result->node] != 1) return;
    Position position = ir::unflatten(result->place, graph.type(part).shape);
    position[axis] += start;
    result->place = ir::flatten(position, concat.types[0].shape);
    start += graph.type(part).shape[axis];
  }
  group.results = std::move(results);
  group.concat = id;
}

}  // namespace

std::map<NodeId, AttentionGroup> group_attention(const ir::Graph& graph) {
  const std::vector<int> readers = count_readers(graph);
  std::map<NodeId, AttentionGroup> groups;
  std::map<std::tuple<Op, std::vector<Value>, bool>, NodeId> firsts;
  std::map<NodeId, NodeId> first_of;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (!is_flash_attention(node.op)) continue;
    const NodeId first = firsts.try_emplace({node.op, node.operands, node.attributes[attr::kCausal]}, id).first->second;
    AttentionGroup& group = first == id ? groups[id] = start_group(graph, node) : groups[first];
    group.results.push_back(locate_result(group.domain, node, id));
    first_of[id] = first;
  }
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].op != Op::Concat) continue;
    const auto first = first_of.find(under_reshapes(graph, graph[id].operands[0]));
    if (first != first_of.end()) try_concat(graph, readers, id, groups[first->second]);
  }
  return groups;
}

}  // namespace hagane::passes
