#include "passes/accumulate_early.h"

#include <algorithm>
#include <numeric>

#include "ir/rewrite.h"
#include "passes/fusion/view_index.h"

namespace hagane::passes {
namespace {

using ir::NodeId;
using ir::Value;

/// Smaller sums stay together, where they share a launch.
constexpr int64_t kFewestBytes = 1 << 20;

/// The sums, and the views that they read.
std::vector<bool> find_accumulations(const ir::Graph& graph) {
  const std::vector<int64_t> hints = graph.size_hints();
  std::vector<bool> found(graph.size());
  for (const auto& [input, value] : graph.updates) {
    const NodeId sum = under_reshapes(graph, value);
    if (graph[sum].op != ir::Op::Add || evaluate(ir::byte_count(graph.type(value)), hints) < kFewestBytes ||
        under_reshapes(graph, graph[sum].operands[0]) != graph.inputs()[input].value.node)
      continue;
    found[sum] = true;
    for (Value term : graph[sum].operands) {
      for (; info(graph.producer(term).op).kind == ir::OpKind::View; term = graph.producer(term).operands[0])
        found[term.node] = true;
    }
  }
  return found;
}

}  // namespace

ir::Graph accumulate_early(const ir::Graph& graph) {
  const std::vector<bool> early = find_accumulations(graph);
  std::vector<NodeId> turn(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!early[id]) turn[id] = id;
    for (const Value operand : graph[id].operands) turn[id] = std::max(turn[id], turn[operand.node]);
  }
  std::vector<NodeId> order(graph.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](NodeId id) { return std::pair(turn[id], id); });

  ir::GraphCopy copy(graph);
  for (const NodeId id : order) {
    if (graph[id].op == ir::Op::Input) copy.add_input(graph.inputs()[copy.graph.inputs().size()]);
    copy.add(id);
  }
  return std::move(copy).finish();
}

}  // namespace hagane::passes
