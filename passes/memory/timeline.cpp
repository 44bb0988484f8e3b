#include "passes/memory/timeline.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "ir/rewrite.h"
#include "passes/fusion/realize.h"
#include "passes/fusion/view_index.h"

namespace hagane::passes {
namespace {

using ir::NodeId;
using ir::Op;
using ir::Value;

// Work is counted in bytes moved.
constexpr double kProductsPerByte = 4;
constexpr double kLaunchCost = 4096;
constexpr double kMostExtraWork = 4;  // times that of the graph

constexpr size_t kMostStepsOfDrop = 256;
/// Uses that are closer than this often end up in one kernel or one band.
constexpr int kShortestGap = 8;
/// A source that is this many times smaller than the dropped value is kept for it, and not computed again.
constexpr int64_t kSmallSource = 8;
/// A value that is this many times smaller than the peak is left alone.
constexpr int64_t kNegligible = 1024;

double products_of(const ir::Graph& graph, const ir::Node& node, const std::vector<int64_t>& hints) {
  const auto elements = [&](const ir::TensorType& type) {
    return static_cast<double>(evaluate(ir::element_count(type.shape), hints));
  };
  if (node.op == Op::Matmul)
    return elements(node.types[0]) * static_cast<double>(evaluate(graph.type(node.operands[0]).shape.back(), hints));
  if (node.op != Op::FlashAttention) return 0;
  const ir::Expr& keys = graph.type(node.operands[1]).shape.end()[-2];
  return 2 * elements(graph.type(node.operands[0])) * static_cast<double>(evaluate(keys, hints));
}

}  // namespace

/// Times are positions in the order.
class Timeline::Lifetimes {
 public:
  explicit Lifetimes(const Timeline& timeline)
      : start(timeline.steps_.size()),
        end(timeline.steps_.size()),
        uses(timeline.steps_.size()),
        instances(timeline.stored_.size()),
        backward_(timeline.backward_),
        last_(static_cast<int>(timeline.order_.size()) - 1) {
    for (int time = 0; time <= last_; ++time) {
      const int step = timeline.order_[time];
      start[step] = end[step] = time;
      instances[timeline.steps_[step].node].push_back(step);
      for (const int source : timeline.steps_[step].sources) {
        uses[source].push_back(time);
        end[source] = end_if_used_at(source, time);
      }
    }
    std::vector<int64_t> alive(last_ + 2);
    for (const int step : timeline.order_) {
      if (timeline.steps_[step].is_port) continue;
      const int64_t bytes = timeline.stored_[timeline.steps_[step].node].bytes;
      alive[start[step]] += bytes;
      alive[end[step] + 1] -= bytes;
    }
    std::partial_sum(alive.begin(), alive.end(), alive.begin());
    peak_time = static_cast<int>(std::ranges::max_element(alive) - alive.begin());
    peak = alive[peak_time];
  }

  bool is_saved_for(int step, int time) const { return start[step] < backward_ && backward_ <= time; }
  int end_if_used_at(int step, int time) const { return std::max(end[step], is_saved_for(step, time) ? last_ : time); }

  std::vector<int> start, end;              // of each step's value
  std::vector<std::vector<int>> uses;       // likewise
  std::vector<std::vector<int>> instances;  // the steps of each node, in order
  int64_t peak = 0;
  int peak_time = 0;

 private:
  int backward_;
  int last_;
};

/// What it would take to be without the value of one step at the peak.
class Timeline::Drop {
 public:
  /// Nothing if that cannot be, or frees fewer bytes for its work than `least_gain`.
  static std::optional<Drop> of(const Timeline& timeline, const Lifetimes& lifetimes, int step, double least_gain) {
    const NodeId node = timeline.steps_[step].node;
    const Stored& value = timeline.stored_[node];
    const int peak = lifetimes.peak_time;
    if (timeline.steps_[step].is_port || !value.is_repeatable || value.bytes <= lifetimes.peak / kNegligible ||
        lifetimes.start[step] >= peak || lifetimes.end[step] < peak)
      return std::nullopt;

    // A saved value is freed only if the backward half does not need it at all.
    const std::vector<int>& uses = lifetimes.uses[step];
    const bool is_saved = lifetimes.is_saved_for(step, peak);
    const auto next = std::ranges::lower_bound(uses, is_saved ? timeline.backward_ : peak);
    Drop drop = {step, *next, *next - (next == uses.begin() ? lifetimes.start[step] : next[-1]), value.bytes};
    if ((drop.time <= peak && peak <= uses.back()) || (!is_saved && drop.gap < kShortestGap)) return std::nullopt;
    return drop.repeat(timeline, lifetimes, node, least_gain) ? std::optional(std::move(drop)) : std::nullopt;
  }

  double gain() const { return static_cast<double>(freed) / cost; }

  int step;
  int time;  // of the first use that gets the new value
  int gap;   // since the use before that
  int64_t freed;
  double cost = 0;
  std::vector<Step> added = {};          // the last gives the new value
  std::map<NodeId, int> providers = {};  // the step that each source comes from

 private:
  bool repeat(const Timeline& timeline, const Lifetimes& lifetimes, NodeId node, double least_gain) {
    cost += timeline.stored_[node].cost;
    Step again = {node, {}, timeline.rounds_ + 1};
    for (const NodeId source : timeline.stored_[node].sources) {
      if (gain() < least_gain || providers.size() > kMostStepsOfDrop) return false;
      if (providers.try_emplace(source).second && !keep(timeline, lifetimes, source) &&
          !repeat(timeline, lifetimes, source, least_gain))
        return false;
      again.sources.push_back(providers[source]);
    }
    providers[node] = static_cast<int>(timeline.steps_.size() + added.size());
    added.push_back(std::move(again));
    return freed > 0 && gain() >= least_gain;
  }

  /// Takes the node's latest value, unless keeping that until `time` would undo much of the gain.
  bool keep(const Timeline& timeline, const Lifetimes& lifetimes, NodeId node) {
    const std::vector<int>& instances = lifetimes.instances[node];
    const int latest = std::ranges::partition_point(instances, [&](int it) { return lifetimes.start[it] < time; })[-1];
    const Stored& source = timeline.stored_[node];
    const int peak = lifetimes.peak_time;
    if (!timeline.steps_[latest].is_port && lifetimes.end[latest] < peak &&
        lifetimes.end_if_used_at(latest, time) >= peak) {
      if (source.is_repeatable && source.bytes > timeline.stored_[timeline.steps_[step].node].bytes / kSmallSource)
        return false;
      freed -= source.bytes;
    }
    providers[node] = latest;
    return true;
  }
};

class Timeline::Writer {
 public:
  explicit Writer(const Timeline& timeline)
      : timeline_(timeline), old_(*timeline.graph_), values_(timeline.steps_.size()) {}

  ir::Graph write() && {
    graph_.symbols = old_.symbols;
    std::map<NodeId, Value> ports;
    for (const int index : timeline_.order_) {
      const Step& step = timeline_.steps_[index];
      const ir::Node& node = old_[step.node];
      values_[index] = node.op == Op::Input
                           ? graph_.add_input(old_.inputs()[graph_.inputs().size()].name, node.types[0], node.origin)
                           : write_step(step);
      if (step.is_port) ports[step.node] = values_[index];
    }
    for (const auto& [name, value] : old_.outputs) graph_.outputs.push_back({name, inlined(value.node, ports)});
    for (const auto& [input, value] : old_.updates) graph_.updates.push_back({input, inlined(value.node, ports)});
    return std::move(graph_);
  }

 private:
  Value write_step(const Step& step) {
    std::map<NodeId, Value> known;
    for (const int source : step.sources) known[timeline_.steps_[source].node] = read(source, step.round);
    return inlined(step.node, known);
  }

  Value read(int source, int round) {
    if (round == 0 || timeline_.steps_[source].round == round) return values_[source];
    Value& barrier = barriers_[{source, round}];
    if (!barrier) barrier = graph_.add(Op::Barrier, {values_[source]}, {}, graph_.producer(values_[source]).origin);
    return barrier;
  }

  /// The node, computed from what is `known`. Fusion has bounded the depth.
  Value inlined(NodeId id, std::map<NodeId, Value>& known) {
    if (const auto found = known.find(id); found != known.end()) return found->second;
    ir::Node node = old_[id];
    for (Value& operand : node.operands) operand = inlined(operand.node, known);
    Value& copy = copies_[{id, node.operands}];
    if (!copy) copy = graph_.append(std::move(node));
    return known[id] = copy;
  }

  const Timeline& timeline_;
  const ir::Graph& old_;
  ir::Graph graph_;
  std::vector<Value> values_;                      // of each step
  std::map<std::pair<int, int>, Value> barriers_;  // by step and round
  std::map<std::pair<NodeId, std::vector<Value>>, Value> copies_;
};

Timeline::Timeline(const ir::Graph& graph, Processor processor, std::optional<int> primal_outputs)
    : graph_(&graph), is_stored_(choose_realized(graph, processor)), stored_(graph.size()) {
  std::vector<bool> is_port(graph.size());
  for (const ir::Port& input : graph.inputs()) is_port[input.value.node] = true;
  for (const Value root : roots_of(graph)) is_port[under_reshapes(graph, root)] = true;

  const std::vector<int64_t> hints = graph.size_hints();
  std::vector<int> step_of(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!is_stored_[id]) continue;
    note_stored(id, hints);
    step_of[id] = static_cast<int>(steps_.size());
    order_.push_back(step_of[id]);
    steps_.push_back({.node = id, .is_port = is_port[id]});
    for (const NodeId source : stored_[id].sources) steps_.back().sources.push_back(step_of[source]);
    work_left_ += kMostExtraWork * stored_[id].cost;
  }
  if (!primal_outputs) return;

  std::vector<Value> results = roots_of(graph);
  results.erase(results.begin() + *primal_outputs, results.begin() + std::ssize(graph.outputs));
  const std::vector<bool> primal = needed_for(graph, results);
  const auto is_early = [&](int step) { return primal[steps_[step].node] || graph[steps_[step].node].op == Op::Input; };
  std::ranges::sort(order_, {}, [&](int step) { return std::pair(!is_early(step), step); });
  backward_ = static_cast<int>(std::ranges::count_if(order_, is_early));
}

void Timeline::note_stored(NodeId id, const std::vector<int64_t>& hints) {
  const ir::Node& node = (*graph_)[id];
  Stored& stored = stored_[id];
  stored.bytes = evaluate(ir::byte_count(node.types[0]), hints);
  stored.cost = kLaunchCost + static_cast<double>(stored.bytes) + products_of(*graph_, node, hints) / kProductsPerByte;
  std::set<NodeId> seen;
  for (std::vector<Value> left = node.operands; !left.empty();) {
    const NodeId read = left.back().node;
    left.pop_back();
    if (!seen.insert(read).second) continue;
    if (is_stored_[read]) {
      stored.sources.push_back(read);
      stored.cost += static_cast<double>(stored_[read].bytes);
    } else {
      std::ranges::copy((*graph_)[read].operands, std::back_inserter(left));
    }
  }
  // Without a source there is nowhere to put a barrier.
  stored.is_repeatable = !stored.sources.empty() && node.op != Op::Invoke && node.op != Op::FlashAttentionBackward;
}

int64_t Timeline::peak() const { return Lifetimes(*this).peak; }

bool Timeline::drop_one() {
  const Lifetimes lifetimes(*this);
  std::optional<Drop> best;
  for (const int step : order_) {
    std::optional<Drop> drop = Drop::of(*this, lifetimes, step, best ? best->gain() : 0);
    if (drop && (!best || std::pair(drop->gain(), drop->gap) > std::pair(best->gain(), best->gap)))
      best = std::move(drop);
  }
  if (!best || best->cost > work_left_) return false;
  apply(*best, lifetimes);
  return true;
}

void Timeline::apply(const Drop& drop, const Lifetimes& lifetimes) {
  std::vector<int> added(drop.added.size());
  std::iota(added.begin(), added.end(), static_cast<int>(steps_.size()));
  for (const int time : lifetimes.uses[drop.step]) {
    if (time >= drop.time) std::ranges::replace(steps_[order_[time]].sources, drop.step, added.back());
  }
  steps_.insert(steps_.end(), drop.added.begin(), drop.added.end());
  order_.insert(order_.begin() + drop.time, added.begin(), added.end());
  if (drop.time < backward_) backward_ += static_cast<int>(added.size());
  work_left_ -= drop.cost;
  ++rounds_;
}

ir::Graph Timeline::to_graph() const { return Writer(*this).write(); }

}  // namespace hagane::passes
