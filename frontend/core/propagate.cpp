// The walk over the tape.

#include <map>
#include <queue>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "frontend/core/context.h"
#include "frontend/core/flush.h"
#include "frontend/core/tape.h"
#include "frontend/dispatch.h"

namespace hagane::detail {
namespace {

/// The gradients on their way.
class Frontier {
 public:
  Frontier(std::span<const Edge> edges, std::vector<Variable> gradients) {
    for (size_t i = 0; i < edges.size(); ++i) add(edges[i], std::move(gradients[i]));
  }

  /// The sum of what has arrived so far.
  Variable at(const TapeNode& node, int result) const {
    const auto found = gradients_.find(node.serial);
    return found != gradients_.end() ? found->second[result] : Variable{};
  }

  /// Hands what has arrived at a node on to its inputs.
  void step_back(TapeNode& node, bool retain_graph) {
    if (auto arrived = gradients_.extract(node.serial)) {
      std::vector<Variable> results = node.backward(std::move(arrived.mapped()));
      for (size_t i = 0; i < results.size(); ++i) add(node.inputs[i], std::move(results[i]));
    }
    if (!retain_graph) node.release();
    if (context().trace == nullptr && context().pending_work >= kMaxPendingWork) compute_gradients();
  }

 private:
  void add(const Edge& edge, Variable gradient) {
    if (!edge || !gradient.value) return;
    std::vector<Variable>& sums = gradients_[edge.node->serial];
    sums.resize(edge.node->results);
    Variable& sum = sums[edge.result];
    sum = sum.value ? apply(ir::Op::Add, {sum, gradient}) : std::move(gradient);
  }

  void compute_gradients() const {
    std::vector<Value> values;
    for (const auto& [serial, sums] : gradients_) {
      for (const Variable& sum : sums) {
        if (sum.value) values.push_back(sum.value);
      }
    }
    compute(values);
  }

  std::map<uint64_t, std::vector<Variable>> gradients_;
};

void require_unspent(const TapeNode& node) {
  if (node.is_spent()) fail("an earlier backward has freed the values saved for this one; give that one retain_graph");
}

}  // namespace

std::vector<TapeNode*> reachable_nodes(std::span<const Edge> edges) {
  std::unordered_set<const TapeNode*> seen;
  std::vector<TapeNode*> nodes;
  const auto reach = [&](const Edge& edge) {
    if (edge && seen.insert(edge.node.get()).second) nodes.push_back(edge.node.get());
  };
  std::ranges::for_each(edges, reach);
  for (size_t next = 0; next < nodes.size();) std::ranges::for_each(nodes[next++]->inputs, reach);
  return nodes;
}

std::vector<TapeNode*> backward_order(std::span<const Edge> edges) {
  const std::vector<TapeNode*> nodes = reachable_nodes(edges);
  std::unordered_map<const TapeNode*, int> users;
  for (const TapeNode* node : nodes) {
    for (const Edge& edge : node->inputs) ++users[edge.node.get()];
  }
  std::priority_queue<std::pair<uint64_t, TapeNode*>> ready;
  for (TapeNode* node : nodes) {
    if (!users.contains(node)) ready.emplace(node->serial, node);
  }
  std::vector<TapeNode*> order;
  while (!ready.empty()) {
    order.push_back(ready.top().second);
    ready.pop();
    for (const Edge& edge : order.back()->inputs) {
      if (edge && --users[edge.node.get()] == 0) ready.emplace(edge.node->serial, edge.node.get());
    }
  }
  return order;
}

Sink* as_sink(TapeNode& node) { return node.inputs.empty() ? dynamic_cast<Sink*>(&node) : nullptr; }

std::vector<SinkGradient> propagate(std::span<const Edge> edges, const std::vector<Value>& gradients,
                                    bool retain_graph) {
  const ScopedValue untaped(context().grad_enabled, false);
  const std::vector<TapeNode*> order = backward_order(edges);
  for (const TapeNode* node : order) require_unspent(*node);
  std::vector<Variable> seeds;
  for (const Value& gradient : gradients) seeds.push_back({gradient});
  Frontier frontier(edges, std::move(seeds));

  std::vector<SinkGradient> arrived;
  for (TapeNode* node : order) {
    if (Sink* sink = as_sink(*node)) {
      if (Value sum = frontier.at(*sink, 0).value) arrived.push_back({sink, std::move(sum)});
    } else {
      frontier.step_back(*node, retain_graph);
    }
  }
  return arrived;
}

std::vector<Variable> propagate_to(std::span<const Edge> targets, std::span<const Edge> edges,
                                   std::vector<Variable> gradients, bool retain_graph) {
  std::unordered_map<const TapeNode*, std::vector<size_t>> targets_at;
  for (size_t i = 0; i < targets.size(); ++i) targets_at[targets[i].node.get()].push_back(i);

  const std::vector<TapeNode*> order = backward_order(edges);
  std::unordered_set<const TapeNode*> on_the_way;
  const auto leads_to_a_target = [&](const Edge& edge) {
    return on_the_way.contains(edge.node.get()) || targets_at.contains(edge.node.get());
  };
  for (const TapeNode* node : order | std::views::reverse) {
    if (std::ranges::none_of(node->inputs, leads_to_a_target)) continue;
    require_unspent(*node);
    on_the_way.insert(node);
  }

  Frontier frontier(edges, std::move(gradients));
  std::vector<Variable> arrived(targets.size());
  for (TapeNode* node : order) {
    if (const auto found = targets_at.find(node); found != targets_at.end()) {
      for (const size_t i : found->second) arrived[i] = frontier.at(*node, targets[i].result);
    }
    if (on_the_way.contains(node)) frontier.step_back(*node, retain_graph);
  }
  return arrived;
}

}  // namespace hagane::detail
