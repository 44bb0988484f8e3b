// The walk over the tape.

#include <map>
#include <queue>
#include <unordered_map>
#include <unordered_set>

#include "frontend/core/context.h"
#include "frontend/core/flush.h"
#include "frontend/core/tape.h"
#include "frontend/dispatch.h"

namespace hagane::detail {
namespace {

/// The gradients on their way. A node runs once all of its users have, the newest first.
class Frontier {
 public:
  explicit Frontier(std::span<TapeNode* const> nodes) {
    for (const TapeNode* node : nodes) {
      for (const Edge& edge : node->inputs) {
        if (edge) ++users_[edge.node.get()];
      }
    }
    for (TapeNode* node : nodes) {
      if (!users_.contains(node)) ready_.emplace(node->serial, node);
    }
  }

  void add(const Edge& edge, Value gradient) {
    if (!gradient) return;
    std::vector<Value>& sums = gradients_[edge.node->serial];
    sums.resize(edge.node->results);
    Value& sum = sums[edge.result];
    sum = sum ? make_node(ir::Op::Add, {sum, std::move(gradient)}) : std::move(gradient);
  }

  void finish_user_of(TapeNode& node) {
    if (--users_[&node] == 0) ready_.emplace(node.serial, &node);
  }

  TapeNode* next() {
    if (ready_.empty()) return nullptr;
    TapeNode* node = ready_.top().second;
    ready_.pop();
    return node;
  }

  /// Empty if no gradient has arrived.
  std::vector<Value> take(const TapeNode& node) {
    auto entry = gradients_.extract(node.serial);
    return entry ? std::move(entry.mapped()) : std::vector<Value>();
  }

  void compute_gradients() const {
    std::vector<Value> values;
    for (const auto& [serial, sums] : gradients_) {
      std::ranges::copy_if(sums, std::back_inserter(values), [](const Value& sum) { return bool(sum); });
    }
    compute(values);
  }

 private:
  std::unordered_map<const TapeNode*, int> users_;
  std::map<uint64_t, std::vector<Value>> gradients_;
  std::priority_queue<std::pair<uint64_t, TapeNode*>> ready_;
};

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

Sink* as_sink(TapeNode& node) { return node.inputs.empty() ? dynamic_cast<Sink*>(&node) : nullptr; }

std::vector<SinkGradient> propagate(std::span<const Edge> edges, std::vector<Value> gradients, bool retain_graph) {
  const std::vector<TapeNode*> nodes = reachable_nodes(edges);
  if (std::ranges::any_of(nodes, &TapeNode::is_spent)) {
    fail("an earlier backward has freed the values saved for this one; give that one retain_graph = true");
  }
  Frontier frontier(nodes);
  for (size_t i = 0; i < edges.size(); ++i) frontier.add(edges[i], std::move(gradients[i]));

  std::vector<Sink*> sinks;
  while (TapeNode* node = frontier.next()) {
    if (Sink* sink = as_sink(*node)) {
      sinks.push_back(sink);
      continue;
    }
    std::vector<Value> results = frontier.take(*node);
    if (!results.empty()) results = node->backward(std::move(results));
    results.resize(node->inputs.size());
    if (!retain_graph) node->release();
    for (size_t i = 0; i < results.size(); ++i) {
      if (!node->inputs[i]) continue;
      frontier.add(node->inputs[i], std::move(results[i]));
      frontier.finish_user_of(*node->inputs[i].node);
    }
    if (context().trace == nullptr && context().pending_work >= kMaxPendingWork) frontier.compute_gradients();
  }

  std::vector<SinkGradient> arrived;
  for (Sink* sink : sinks) {
    if (std::vector<Value> sums = frontier.take(*sink); !sums.empty()) arrived.push_back({sink, std::move(sums[0])});
  }
  return arrived;
}

}  // namespace hagane::detail
