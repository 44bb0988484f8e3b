#include "passes/partition.h"

#include <set>

#include "ir/collective.h"
#include "ir/rewrite.h"
#include "passes/flow_network.h"

namespace hagane::passes {
namespace {

using ir::Graph;
using ir::Node;
using ir::NodeId;
using ir::Op;
using ir::OpKind;
using ir::Value;

/// A reduction is recomputed only if it reads at most this many elements for each that it gives.
constexpr int64_t kMostCheapShrinkage = 4;

/// Whether the nodes of this op with the same operands are results of one kernel.
bool has_siblings(Op op) { return op == Op::FlashAttention || op == Op::Invoke; }

/// Copies the `wanted` nodes, ordered by `turn` and then as in the joint graph.
void add_nodes(ir::GraphCopy& half, const std::vector<bool>& wanted, const std::vector<NodeId>& turn) {
  std::vector<std::pair<NodeId, NodeId>> order;
  for (NodeId id = 0; id < std::ssize(wanted); ++id) {
    if (wanted[id]) order.emplace_back(turn[id], id);
  }
  std::ranges::sort(order);
  for (const auto& [when, id] : order) half.add(id);
}

class Partitioner {
 public:
  Partitioner(const Graph& joint, int primal_inputs, int primal_outputs)
      : joint_(joint),
        hints_(joint.size_hints()),
        primals_(std::span(joint.inputs()).first(primal_inputs)),
        tangents_(std::span(joint.inputs()).subspan(primal_inputs)),
        results_(std::span(joint.outputs).first(primal_outputs)),
        gradients_(std::span(joint.outputs).subspan(primal_outputs)),
        updated_(joint.size()),
        late_(joint.size()) {
    for (const ir::Port& result : results_) forward_roots_.push_back(result.value);
    for (const auto& [input, value] : joint.updates) {
      forward_roots_.push_back(value);
      updated_[joint.inputs()[input].value.node] = true;
    }
    primal_ = needed_for(joint, forward_roots_);

    for (const ir::Port& tangent : tangents_) late_[tangent.value.node] = true;
    for (NodeId id = 0; id < joint.size(); ++id) {
      if (primal_[id] && has_siblings(joint[id].op)) run_anyway_.insert(joint[id].operands);
    }
    for (NodeId id = 0; id < joint.size(); ++id) {
      // Where a collective runs cannot be left to sizes, which differ between ranks.
      if (joint[id].op == Op::Invoke && is_collective(*joint[id].attributes[ir::attr::kCallee]))
        late_[id] = !run_anyway_.contains(joint[id].operands);
      for (const Value operand : joint[id].operands) late_[id] = late_[id] || late_[operand.node];
      ir::ensure(joint[id].types.size() == 1, "a joint graph must be optimised before it is partitioned");
      ir::ensure(!late_[id] || !primal_[id], "a primal result depends on a tangent");
    }
  }

  Partition run() {
    const std::vector<bool> cut = find_cut();
    const std::vector<bool> in_backward = backward_nodes(cut);
    Partition partition;
    for (int input = 0; input < std::ssize(primals_); ++input) {
      const NodeId id = primals_[input].value.node;
      if (in_backward[id] && !updated_[id]) partition.saved_inputs.push_back(input);
    }
    for (NodeId id = 0; id < joint_.size(); ++id) {
      if (in_backward[id] && cut[id] && !is_free(id)) saved_.push_back({fmt::format("saved{}", saved_.size()), {id}});
    }
    partition.saved_values = static_cast<int>(saved_.size());
    partition.forward = forward_graph();
    partition.backward = backward_graph(partition.saved_inputs, in_backward);
    return partition;
  }

 private:
  OpKind kind(NodeId id) const { return info(joint_[id].op).kind; }
  int64_t bytes(NodeId id) const { return evaluate(ir::byte_count(joint_[id].types[0]), hints_); }
  int64_t elements(NodeId id) const { return bytes(id) / element_size(joint_[id].types[0].dtype); }

  /// The caller keeps an input anyway.
  bool is_free(NodeId id) const { return joint_[id].op == Op::Input && !updated_[id]; }

  int64_t cost_of_saving(NodeId id) const {
    if (is_free(id)) return 0;
    const int64_t size = 1 + std::clamp<int64_t>(bytes(id), 0, FlowNetwork::kUnlimited / 4 / joint_.size());
    // A view would have to be copied out of the value that it shows.
    return kind(id) == OpKind::View ? 2 * size : size;
  }

  /// The values that a matmul of the backward pass reads. It wants them in memory, so nothing is gained by fusion.
  std::vector<bool> multiplied_late() const {
    std::vector<bool> multiplied(joint_.size());
    for (NodeId id = joint_.size() - 1; id >= 0; --id) {
      const bool multiplies = kind(id) == OpKind::Contraction || joint_[id].op == Op::FlashAttentionBackward;
      const bool reads = multiplies ? late_[id] : kind(id) == OpKind::View && multiplied[id];
      if (!reads) continue;
      for (const Value operand : joint_[id].operands) multiplied[operand.node] = true;
    }
    return multiplied;
  }

  bool may_run_in_backward(NodeId id, bool multiplied) const {
    const Node& node = joint_[id];
    if (node.op == Op::Input) return false;
    if (has_siblings(node.op)) return !run_anyway_.contains(node.operands);
    if (!primal_[id] || kind(id) == OpKind::Source || kind(id) == OpKind::View) return true;
    if (multiplied) return false;
    if (kind(id) == OpKind::Reduction) return elements(node.operands[0].node) / kMostCheapShrinkage <= elements(id);
    return is_pointwise(node.op) || node.op == Op::Gather || node.op == Op::Concat;
  }

  /// Each value is an edge, whose capacity is the cost of saving it. The source feeds what only the forward pass can
  /// compute, and whatever the backward pass reads drains into the sink. Of equal cuts the last recomputes least.
  std::vector<bool> find_cut() const {
    const auto computed = [](NodeId id) { return 2 * id; };
    const auto available = [](NodeId id) { return 2 * id + 1; };
    const int source = 2 * joint_.size();
    const int sink = source + 1;
    FlowNetwork network(sink + 1);
    const std::vector<bool> multiplied = multiplied_late();
    for (NodeId id = 0; id < joint_.size(); ++id) {
      for (const Value operand : joint_[id].operands) {
        network.add_edge(available(operand.node), late_[id] ? sink : computed(id), FlowNetwork::kUnlimited);
      }
      if (late_[id]) continue;
      network.add_edge(computed(id), available(id), cost_of_saving(id));
      if (!may_run_in_backward(id, multiplied[id])) network.add_edge(source, computed(id), FlowNetwork::kUnlimited);
    }
    for (const ir::Port& gradient : gradients_)
      network.add_edge(available(gradient.value.node), sink, FlowNetwork::kUnlimited);

    const std::vector<bool> sink_side = network.min_cut(source, sink);
    std::vector<bool> cut(joint_.size());
    for (NodeId id = 0; id < joint_.size(); ++id) cut[id] = !late_[id] && !sink_side[computed(id)];
    return cut;
  }

  /// What the gradients depend on, as far back as the cut.
  std::vector<bool> backward_nodes(const std::vector<bool>& cut) const {
    std::vector<bool> needed(joint_.size());
    for (const ir::Port& gradient : gradients_) needed[gradient.value.node] = true;
    for (NodeId id = joint_.size() - 1; id >= 0; --id) {
      if (!needed[id] || cut[id]) continue;
      for (const Value operand : joint_[id].operands) needed[operand.node] = true;
    }
    return needed;
  }

  /// What is computed only to be saved runs right after its operands, where it can fuse with them.
  Graph forward_graph() const {
    std::vector<Value> roots = forward_roots_;
    for (const ir::Port& saved : saved_) roots.push_back(saved.value);
    std::vector<NodeId> turn(joint_.size());
    for (NodeId id = 0; id < joint_.size(); ++id) {
      if (primal_[id]) turn[id] = id;
      for (const Value operand : joint_[id].operands) turn[id] = std::max(turn[id], turn[operand.node]);
    }

    ir::GraphCopy half(joint_);
    for (const ir::Port& input : primals_) half.add_input(input);
    add_nodes(half, needed_for(joint_, roots), turn);
    half.add_outputs(results_);
    half.add_outputs(saved_);
    for (const auto& [input, value] : joint_.updates) half.graph.updates.push_back({input, half[value]});
    return std::move(half.graph);
  }

  /// What is recomputed runs right before its first use. All at the start, it would take the memory that was spared.
  Graph backward_graph(const std::vector<int>& saved_inputs, const std::vector<bool>& needed) const {
    std::vector<NodeId> turn(joint_.size(), joint_.size());
    for (NodeId id = joint_.size() - 1; id >= 0; --id) {
      if (!needed[id]) continue;
      if (late_[id]) turn[id] = id;
      for (const Value operand : joint_[id].operands) turn[operand.node] = std::min(turn[operand.node], turn[id]);
    }

    ir::GraphCopy half(joint_);
    for (const int input : saved_inputs) half.add_input(primals_[input]);
    for (const ir::Port& input : saved_) half.add_input(input);
    for (const ir::Port& input : tangents_) half.add_input(input);
    add_nodes(half, needed, turn);
    half.add_outputs(gradients_);
    return std::move(half.graph);
  }

  const Graph& joint_;
  std::vector<int64_t> hints_;
  std::span<const ir::Port> primals_, tangents_;   // its inputs
  std::span<const ir::Port> results_, gradients_;  // its outputs
  std::vector<Value> forward_roots_;
  std::vector<bool> updated_;
  std::vector<bool> primal_;                 // needed by the forward pass for its own sake
  std::vector<bool> late_;                   // depends on a tangent, or on a collective of the backward pass
  std::set<std::vector<Value>> run_anyway_;  // the operands of each primal node whose siblings come free
  std::vector<ir::Port> saved_;
};

}  // namespace

Partition partition_by_min_cut(const Graph& joint, int primal_inputs, int primal_outputs) {
  ir::ensure(primal_inputs <= std::ssize(joint.inputs()) && primal_outputs <= std::ssize(joint.outputs),
             "a joint graph has fewer ports than its forward part");
  return Partitioner(joint, primal_inputs, primal_outputs).run();
}

}  // namespace hagane::passes
