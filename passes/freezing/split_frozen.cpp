#include "passes/freezing/split_frozen.h"

#include "ir/rewrite.h"
#include "passes/freezing/fixed_values.h"

namespace hagane::passes {
namespace {

using ir::Graph;
using ir::Node;
using ir::NodeId;
using ir::Op;
using ir::Value;

/// For each node, whether it could be computed once and is worth keeping in memory.
std::vector<bool> find_foldable(const Graph& graph, std::span<const int> frozen) {
  struct Facts {
    bool is_input = false;   // lies in memory as it is
    bool is_packed = false;  // is marked by `pack_weights`, or views what is
    int64_t source_bytes = 0;
  };
  FixedValues fixed(frozen);
  std::vector<Facts> facts(graph.size());
  std::vector<bool> foldable(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!fixed.contains(graph, {id})) continue;
    const Node& node = graph[id];
    const int64_t bytes = byte_count(node.types[0]).constant();
    Facts& own = facts[id];
    for (const Value operand : node.operands) {
      own.source_bytes += facts[operand.node].source_bytes;
      own.is_packed |= facts[operand.node].is_packed;
    }
    own.is_input = node.op == Op::Input || (node.op == Op::Reshape && facts[node.operands[0].node].is_input);
    const bool grows = bytes > own.source_bytes || node.op == Op::Broadcast;
    foldable[id] = node.op == Op::Detach || (!own.is_input && !own.is_packed && !grows && bytes > 0);
    own.is_packed |= node.op == Op::Detach;
    own.source_bytes = node.op == Op::Input ? bytes : std::min(bytes, own.source_bytes);
  }
  return foldable;
}

/// A matmul reads a transposed matrix as fast as a copy of it, and for a few rows faster.
void leave_matrices_in_place(const Graph& graph, Value operand, std::vector<bool>& foldable) {
  std::vector<NodeId> views;
  for (; graph.producer(operand).op != Op::Input; operand = graph.producer(operand).operands[0]) {
    const Node& view = graph.producer(operand);
    const auto is_matrix = [&] {
      return std::ssize(view.types[0].shape) - std::ranges::count(view.types[0].shape, 1) <= 2;
    };
    if (view.op != Op::Reshape && view.op != Op::Broadcast && (view.op != Op::Permute || !is_matrix())) return;
    views.push_back(operand.node);
  }
  for (const NodeId view : views) foldable[view] = false;
}

void add_nodes(ir::GraphCopy& part, const std::vector<bool>& wanted) {
  for (NodeId id = 0; id < std::ssize(wanted); ++id) {
    if (wanted[id]) part.add(id);
  }
}

}  // namespace

Frozen split_frozen(const Graph& graph, std::span<const int> frozen) {
  std::vector<bool> foldable = find_foldable(graph, frozen);
  std::vector<bool> needed(graph.size());
  for (const Value root : roots_of(graph)) needed[root.node] = true;
  for (const ir::Update& update : graph.updates) needed[graph.inputs()[update.input].value.node] = true;
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    if (!needed[id] || foldable[id]) continue;
    for (const Value operand : graph[id].operands) {
      if (graph[id].op == Op::Matmul) leave_matrices_in_place(graph, operand, foldable);
      needed[operand.node] = true;
    }
  }
  std::vector<ir::Port> folded;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (needed[id] && foldable[id]) folded.push_back({fmt::format("folded{}", folded.size()), {id}});
  }

  ir::GraphCopy once(graph);
  once.graph.symbols.clear();
  for (const int input : frozen) once.add_input(graph.inputs()[input]);
  std::vector<Value> roots(folded.size());
  std::ranges::transform(folded, roots.begin(), &ir::Port::value);
  add_nodes(once, needed_for(graph, roots));
  once.add_outputs(folded);

  ir::GraphCopy each_call(graph);
  std::vector<int> kept;
  for (int input = 0; input < std::ssize(graph.inputs()); ++input) {
    if (!needed[graph.inputs()[input].value.node]) continue;
    kept.push_back(input);
    each_call.add_input(graph.inputs()[input]);
  }
  for (const ir::Port& port : folded) each_call.add_input(port);
  add_nodes(each_call, needed);
  Graph rest = std::move(each_call).finish();
  for (ir::Update& update : rest.updates)
    update.input = static_cast<int>(std::ranges::lower_bound(kept, update.input) - kept.begin());
  return {std::move(once.graph), std::move(rest), std::move(kept)};
}

}  // namespace hagane::passes
