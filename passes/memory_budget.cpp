#include "passes/memory_budget.h"

#include <algorithm>

#include "passes/memory/peak_report.h"
#include "passes/memory/timeline.h"
#include "passes/optimize.h"
#include "passes/partition.h"
#include "passes/plan.h"
#include "passes/simplify.h"

namespace hagane::passes {
namespace {

/// Of the candidates, so many are tried before a bisection.
constexpr int kSamples = 8;
/// A candidate's estimate is below that of the one before it by at least one part in so many.
constexpr int64_t kFinestStep = 100;

int64_t bytes_of(const ir::Graph& graph, std::span<const ir::Port> ports) {
  const std::vector<int64_t> hints = graph.size_hints();
  int64_t bytes = 0;
  for (const ir::Port& port : ports) bytes += evaluate(ir::byte_count(graph.type(port.value)), hints);
  return bytes;
}

/// Ever leaner ways to run the graph. They do not depend on the budget, so the least peak that is reported can be met.
std::vector<Timeline> candidates_for(Timeline timeline) {
  std::vector<Timeline> candidates;
  int64_t least = timeline.peak();
  int64_t settled = least;  // the estimate of the last candidate that is not to be replaced
  bool may_replace = false;
  while (timeline.drop_one()) {
    const int64_t peak = timeline.peak();
    if (peak >= least) continue;
    least = peak;
    if (may_replace) candidates.pop_back();
    candidates.push_back(timeline);
    may_replace = settled - peak < settled / kFinestStep;
    if (!may_replace) settled = peak;
  }
  return candidates;
}

}  // namespace

int64_t planned_peak(const ir::Graph& graph, Processor processor, std::optional<PrimalPorts> joint) {
  if (!joint) {
    const Plan planned = plan(optimize(graph, {}, processor), processor);
    return evaluate(planned.arena_bytes, planned.hints) + bytes_of(graph, graph.outputs);
  }
  const Partition halves = partition_by_min_cut(graph, joint->inputs, joint->outputs);
  const int64_t saved = bytes_of(halves.forward, std::span(halves.forward.outputs).last(halves.saved_values));
  return std::max(planned_peak(halves.forward, processor), saved + planned_peak(halves.backward, processor));
}

ir::Graph fit_memory_budget(const ir::Graph& graph, const MemoryBudget& budget, Processor processor,
                            std::optional<PrimalPorts> joint) {
  int64_t least = planned_peak(graph, processor, joint);
  if (least <= budget.bytes) return graph;

  const ir::Graph optimized = joint ? graph : optimize(graph, {}, processor);
  const std::vector<Timeline> candidates =
      candidates_for({optimized, processor, joint ? std::optional(joint->outputs) : std::nullopt});
  ir::Graph fitting;
  const auto fits = [&](int candidate) {
    ir::Graph leaner = simplify(candidates[candidate].to_graph());
    const int64_t peak = planned_peak(leaner, processor, joint);
    least = std::min(least, peak);
    if (peak <= budget.bytes) fitting = std::move(leaner);
    return peak <= budget.bytes;
  };

  // Only the planner knows what fusion and gaps in the arena come to, so a later candidate may do worse.
  const int count = static_cast<int>(candidates.size());
  for (int sample = 1, too_large = -1; sample <= kSamples; ++sample) {
    int enough = count * sample / kSamples - 1;
    if (enough == too_large || !fits(enough)) {
      too_large = enough;
      continue;
    }
    while (enough - too_large > 1) {
      const int middle = (enough + too_large) / 2;
      (fits(middle) ? enough : too_large) = middle;
    }
    return fitting;
  }
  ir::fail(budget.origin, "memory_budget is {} ({}), but the least that recomputation can reach is {} ({})",
           budget.bytes, byte_size(budget.bytes), least, byte_size(least));
}

}  // namespace hagane::passes
