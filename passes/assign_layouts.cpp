#include "passes/assign_layouts.h"

#include <map>
#include <numeric>

#include "ir/rewrite.h"
#include "ir/term.h"
#include "passes/simplify.h"

namespace hagane::passes {
namespace {

using ir::Axes;
using ir::Node;
using ir::NodeId;
using ir::Op;
using ir::OpKind;
using ir::Term;
using ir::Value;
namespace attr = ir::attr;

/// Whether the op does the same in any order of axes, once the axes that it names are renamed.
bool is_member(Op op) { return is_pointwise(op) || op == Op::Slice || op == Op::Concat || op == Op::Gather; }

/// Whether the op reads or gives its elements about as well in any order.
bool is_indifferent(Op op) {
  return op == Op::Constant || op == Op::Iota || op == Op::Broadcast || info(op).kind == OpKind::Reduction;
}

/// An order is the permutation that turns a region's values into the ones the graph asks for. Empty means none.
class Election {
 public:
  explicit Election(const ir::Graph& graph) : graph_(graph), leaders_(graph.size()), order_matters_(graph.size()) {
    std::iota(leaders_.begin(), leaders_.end(), 0);
    for (NodeId id = 0; id < graph.size(); ++id) {
      for (const Value operand : graph[id].operands) {
        if (is_member(graph[id].op) && is_member(graph[operand.node].op)) leaders_[leader(id)] = leader(operand.node);
        if (!is_indifferent(graph[id].op)) order_matters_[operand.node] = true;
      }
    }
    for (const Value root : roots_of(graph)) order_matters_[root.node] = true;
    for (NodeId id = 0; id < graph.size(); ++id) {
      for (const Value operand : graph[id].operands) poll(operand.node, id);
    }
    for (const Value root : roots_of(graph)) vote(root.node, {});
  }

  /// The order of each node whose region has more votes for it than for the one it has.
  std::vector<Axes> results() {
    std::map<NodeId, Axes> winners;
    for (auto& [region, tally] : votes_) {
      tally.try_emplace({}, 0);
      winners[region] = std::ranges::max_element(tally, {}, [](const auto& entry) { return entry.second; })->first;
    }
    std::vector<Axes> orders(graph_.size());
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (const auto found = winners.find(leader(id)); found != winners.end()) orders[id] = found->second;
    }
    return orders;
  }

 private:
  NodeId leader(NodeId id) {
    while (leaders_[id] != id) id = leaders_[id] = leaders_[leaders_[id]];
    return id;
  }

  /// An order that leaves the last axis where it is reads whole rows either way, and so counts as none.
  void vote(NodeId voter, const Axes& order) {
    if (!is_member(graph_[voter].op)) return;
    ++votes_[leader(voter)][order.empty() || order.back() == std::ssize(order) - 1 ? Axes() : order];
  }

  void poll(NodeId producer, NodeId consumer) {
    const Node& from = graph_[producer];
    const Node& to = graph_[consumer];
    const bool any_order = is_indifferent(from.op == Op::Permute ? graph_.producer(from.operands[0]).op : from.op);
    if (!is_member(from.op) && !any_order) {
      vote(consumer, from.op == Op::Permute ? from.attributes[attr::kAxes] : Axes());
    }
    if (!is_member(to.op) && (to.op == Op::Permute ? order_matters_[consumer] : !is_indifferent(to.op))) {
      vote(producer, to.op == Op::Permute ? ir::inverse_permutation(to.attributes[attr::kAxes]) : Axes());
    }
  }

  const ir::Graph& graph_;
  std::vector<NodeId> leaders_;
  std::vector<bool> order_matters_;  // to some reader
  std::map<NodeId, std::map<Axes, int>> votes_;
};

/// A broadcast stays outermost. As a permutation it would have a vote when the graph is optimised again.
Term permuted(const Term& x, const Axes& axes) {
  const Term result = permute(x, axes);
  return x.op() == Op::Broadcast ? broadcast(permute(x.operand(0), axes), result.shape()) : result;
}

Term reordered(ir::Graph& graph, const Node& node, const Axes& order) {
  ir::Terms operands;
  for (const Value operand : node.operands)
    operands.push_back(permuted(Term(graph, operand, node.origin), ir::inverse_permutation(order)));
  std::vector<ir::Attribute> attributes = node.attributes.items();
  for (auto& [name, value] : attributes) {
    if (name == attr::kAxis.name) value = order[std::get<int64_t>(value)];
    if (name != attr::kAxes.name) continue;
    for (int64_t& axis : std::get<Axes>(value)) axis = order[axis];
  }
  return permute(operands[0].emit(node.op, operands, ir::Attributes(std::move(attributes))), order);
}

ir::Graph with_orders(const ir::Graph& graph, const std::vector<Axes>& orders) {
  // Within a region, and at most of its borders, the permutations cancel.
  return simplify(rewrite_by_id(graph, [&](ir::Graph& target, Node node, NodeId id) {
    const Axes& order = orders[id];
    return order.empty() ? copy_node(target, std::move(node)) : std::vector{reordered(target, node, order).value()};
  }));
}

/// A region that turns changes its neighbours' votes. Two could keep turning each other, hence a bound.
constexpr int kMostRounds = 4;

}  // namespace

ir::Graph assign_layouts(const ir::Graph& graph) {
  ir::Graph result = graph;
  for (int round = 0; round < kMostRounds; ++round) {
    const std::vector<Axes> orders = Election(result).results();
    if (std::ranges::all_of(orders, &Axes::empty)) break;
    result = with_orders(result, orders);
  }
  return result;
}

}  // namespace hagane::passes
