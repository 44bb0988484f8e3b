#include "passes/fusion/joint_concats.h"

#include <algorithm>

#include "ir/rewrite.h"

namespace hagane::passes {
namespace {

using ir::NodeId;

constexpr int kMostOps = 400;
constexpr size_t kMostParts = 64;
constexpr NodeId kNone = -1;

bool has_like_parts(const ir::Graph& graph, const ir::Node& node) {
  const auto is_like_first = [&](ir::Value part) { return graph.type(part) == graph.type(node.operands[0]); };
  return node.op == ir::Op::Concat && node.operands.size() <= kMostParts &&
         std::ranges::all_of(node.operands, is_like_first);
}

/// What a node's readers are for.
struct Service {
  bool is_read = false;
  NodeId concat = kNone;  // if they all serve the same
  NodeId part = kNone;    // of that concat, likewise

  void add_reader(NodeId its_concat, NodeId its_part) {
    concat = !is_read || concat == its_concat ? its_concat : kNone;
    part = !is_read || part == its_part ? its_part : kNone;
    is_read = true;
  }
};

}  // namespace

std::vector<bool> find_joint_concats(const ir::Graph& graph) {
  std::vector<Service> services(graph.size());
  std::vector<int> ops(graph.size());      // that serve each concat
  std::vector<bool> shares(graph.size());  // whether one of those serves several parts
  for (const ir::Value root : roots_of(graph)) services[root.node].add_reader(kNone, kNone);
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    Service& own = services[id];
    if (!is_pointwise(graph[id].op)) {
      own.concat = has_like_parts(graph, graph[id]) ? id : kNone;
    } else if (own.concat != kNone) {
      ++ops[own.concat];
      if (own.part == kNone) shares[own.concat] = true;
    }
    for (const ir::Value operand : graph[id].operands)
      services[operand.node].add_reader(own.concat, own.concat == id ? operand.node : own.part);
  }

  std::vector<bool> joint(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const NodeId concat = services[id].concat;
    joint[id] = concat != kNone && shares[concat] && ops[concat] <= kMostOps;
  }
  return joint;
}

}  // namespace hagane::passes
