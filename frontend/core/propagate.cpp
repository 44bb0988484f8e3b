// The walk over the tape.

#include <map>
#include <queue>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "frontend/compile/trace.h"
#include "frontend/core/flush.h"
#include "frontend/core/hooks.h"

namespace hagane::detail {
namespace {

/// A hook may break the graph while the walk is under way. The sinks of the trace's inputs then lead to the real ones.
TapeNode& past_graph_break(TapeNode& sink) { return sink.inputs.empty() ? sink : *sink.inputs.front().node; }

std::unordered_set<const TapeNode*> sinks_among(const std::vector<TapeNode*>& nodes) {
  std::unordered_set<const TapeNode*> sinks;
  for (TapeNode* node : nodes) {
    if (as_sink(*node) != nullptr) sinks.insert(node);
  }
  return sinks;
}

constexpr std::string_view kShardIsNotWhole =
    "outside its wrapper's calls a parameter is only this rank's shard, which no gradient may reach; read it inside "
    "call(), or return it from there in a tuple or vector";

/// Up to so many gradients of slices are left for the compiler to join.
constexpr int kMostPaddedTerms = 16;

/// Whether it is zero but for one part, as the gradient of a slice is.
bool is_padded(const Node& gradient) {
  if (gradient.is_leaf() || gradient.op != ir::Op::Overwrite) return false;
  const Node& base = *gradient.operands[0].node;
  return base.op == ir::Op::Constant && base.attributes[ir::attr::kValue].bits() == 0;
}

/// It costs only the size of the part, so a loop over the rows of a tensor has a backward pass of linear time.
Value add_part(const Value& sum, const Node& padded) {
  namespace attr = ir::attr;
  const Value& part = padded.operands[1];
  const ir::Attributes& place = padded.attributes;
  const Value old = make_node(
      ir::Op::Strided, {sum},
      {attr::kOffset(place[attr::kOffset]), attr::kShape(part.type().shape), attr::kStrides(place[attr::kStrides])});
  return make_node(ir::Op::Overwrite, {sum, make_node(ir::Op::Add, {old, part})}, place);
}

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

  /// Once all has arrived at the node.
  void call_hooks(TapeNode& node, bool ends_here) {
    const auto found = gradients_.find(node.serial);
    if (found == gradients_.end()) return;
    std::shared_ptr<const Hooks> hooks = ends_here ? past_graph_break(node).hooks : node.hooks;
    if (Trace* trace = context().trace; trace != nullptr && ends_here && !hooks)
      hooks = trace->hooks_of_input(*as_sink(node));
    if (hooks) run_hooks(*hooks, found->second);
  }

  /// Hands what has arrived at a node on to its inputs.
  void step_back(TapeNode& node, bool retain_graph) {
    if (auto arrived = gradients_.extract(node.serial)) {
      ir::Origin origin = node.origin;
      origin.backward = true;
      const ScopedValue blamed(context().origin, origin);
      const ScopedValue own_op(context().op, unique_number());
      std::vector<Variable> results = node.backward(std::move(arrived.mapped()));
      for (size_t i = 0; i < results.size(); ++i) {
        const Edge& input = node.inputs[i];
        if (input && input.node->spread == Spread::Shards && results[i].value && !node.serves_shards())
          refuse_gradient(node, kShardIsNotWhole);
        add(input, std::move(results[i]));
      }
    }
    if (!retain_graph) node.release();
    const bool is_lazy = context().trace == nullptr && context().enclosure == nullptr;
    if (is_lazy && context().pending_work >= kMaxPendingWork) compute_gradients();
  }

 private:
  void add(const Edge& edge, Variable gradient) {
    if (!edge || !gradient.value) return;
    std::vector<Variable>& sums = gradients_[edge.node->serial];
    sums.resize(edge.node->results);
    Variable& sum = sums[edge.result];
    if (!sum.value) {
      sum = std::move(gradient);
    } else if (!context().grad_enabled && is_padded(*gradient.value.node) &&
               ++padded_terms_[edge.node->serial] >= kMostPaddedTerms) {
      sum = {add_part(sum.value, *gradient.value.node)};
    } else {
      sum = apply(ir::Op::Add, {sum, gradient});
    }
  }

  void compute_gradients() const {
    std::vector<Value> values;
    for (const auto& [serial, sums] : gradients_) {
      for (const Variable& sum : sums) {
        if (sum.value && !sum.value.node->is_computed()) values.push_back(sum.value);
      }
    }
    if (compute(values).empty()) flush();
  }

  ScopedValue<bool> in_backward_{context().in_backward, true};
  // A compiled function's backward pass is recorded along with its forward pass, and must not inherit its autocast.
  ScopedValue<AutocastState> unmixed_{context().autocast, {}};
  std::map<uint64_t, std::vector<Variable>> gradients_;
  std::unordered_map<uint64_t, int> padded_terms_;
};

void require_unspent(const TapeNode& node) {
  if (node.is_spent()) fail("an earlier backward has freed the values saved for this one; give that one retain_graph");
}

/// Those that a walk within the region, or with 0 within none, follows.
std::span<const Edge> inputs_within(uint64_t region, const TapeNode& node) {
  return region == 0 || node.region == region ? std::span(node.inputs) : std::span<const Edge>();
}

/// The nodes that can be reached, each after all of its users, and otherwise the newest first.
std::vector<TapeNode*> backward_order(std::span<const Edge> edges, uint64_t region = 0) {
  const std::vector<TapeNode*> nodes = reachable_nodes(edges, region);
  std::unordered_map<const TapeNode*, int> users;
  for (const TapeNode* node : nodes) {
    for (const Edge& edge : inputs_within(region, *node)) ++users[edge.node.get()];
  }
  std::priority_queue<std::pair<uint64_t, TapeNode*>> ready;
  for (TapeNode* node : nodes) {
    if (!users.contains(node)) ready.emplace(node->serial, node);
  }
  std::vector<TapeNode*> order;
  while (!ready.empty()) {
    order.push_back(ready.top().second);
    ready.pop();
    for (const Edge& edge : inputs_within(region, *order.back())) {
      if (edge && --users[edge.node.get()] == 0) ready.emplace(edge.node->serial, edge.node.get());
    }
  }
  return order;
}

}  // namespace

std::vector<TapeNode*> reachable_nodes(std::span<const Edge> edges, uint64_t region) {
  std::unordered_set<const TapeNode*> seen;
  std::vector<TapeNode*> nodes;
  const auto reach = [&](const Edge& edge) {
    if (edge && seen.insert(edge.node.get()).second) nodes.push_back(edge.node.get());
  };
  std::ranges::for_each(edges, reach);
  for (size_t next = 0; next < nodes.size();) std::ranges::for_each(inputs_within(region, *nodes[next++]), reach);
  return nodes;
}

Sink* as_sink(TapeNode& node) { return node.inputs.empty() ? dynamic_cast<Sink*>(&node) : nullptr; }

std::vector<SinkGradient> propagate(std::span<const Edge> edges, std::vector<Variable> gradients, bool retain_graph) {
  const std::vector<TapeNode*> order = backward_order(edges);
  for (const TapeNode* node : order) require_unspent(*node);
  Frontier frontier(edges, std::move(gradients));

  const std::unordered_set<const TapeNode*> sinks = sinks_among(order);
  for (TapeNode* node : order) {
    frontier.call_hooks(*node, sinks.contains(node));
    if (!sinks.contains(node)) frontier.step_back(*node, retain_graph);
  }
  std::vector<SinkGradient> arrived;
  for (TapeNode* node : order) {
    Variable sum = frontier.at(*node, 0);
    if (sum.value) arrived.push_back({as_sink(past_graph_break(*node)), std::move(sum)});
  }
  return arrived;
}

std::vector<Variable> propagate_to(std::span<const Edge> targets, std::span<const Edge> edges,
                                   std::vector<Variable> gradients, bool retain_graph, uint64_t region) {
  std::unordered_map<const TapeNode*, std::vector<size_t>> targets_at;
  for (size_t i = 0; i < targets.size(); ++i) {
    if (targets[i]) targets_at[targets[i].node.get()].push_back(i);
  }

  const std::vector<TapeNode*> order = backward_order(edges, region);
  std::unordered_set<const TapeNode*> on_the_way;
  const auto leads_to_a_target = [&](const Edge& edge) {
    return on_the_way.contains(edge.node.get()) || targets_at.contains(edge.node.get());
  };
  for (const TapeNode* node : order | std::views::reverse) {
    if (std::ranges::none_of(inputs_within(region, *node), leads_to_a_target)) continue;
    require_unspent(*node);
    on_the_way.insert(node);
  }

  Frontier frontier(edges, std::move(gradients));
  std::vector<Variable> arrived(targets.size());
  const std::unordered_set<const TapeNode*> sinks = sinks_among(order);
  for (TapeNode* node : order) {
    const bool is_inside = region == 0 || node->region == region;
    if (is_inside && (on_the_way.contains(node) || targets_at.contains(node)))
      frontier.call_hooks(*node, sinks.contains(node));
    if (const auto found = targets_at.find(node); found != targets_at.end()) {
      for (const size_t i : found->second) arrived[i] = frontier.at(*node, targets[i].result);
    }
    if (on_the_way.contains(node)) frontier.step_back(*node, retain_graph);
  }
  return arrived;
}

}  // namespace hagane::detail
