#include "passes/simplify.h"

#include <unordered_set>

#include "ir/hash.h"
#include "ir/rewrite.h"
#include "passes/simplify/rules.h"

namespace hagane::passes {
namespace {

using ir::Node;
using ir::NodeId;
using ir::OpKind;
using ir::Term;
using ir::Value;

/// Hashes and compares nodes by what they compute.
struct SameComputation {
  const ir::Graph* graph;

  uint64_t operator()(NodeId id) const {
    const Node& node = (*graph)[id];
    uint64_t hash = ir::mix(node.attributes.hash(), static_cast<uint64_t>(node.op));
    for (const Value operand : node.operands) hash = ir::mix(hash, operand.node);
    return hash;
  }

  bool operator()(NodeId first, NodeId second) const {
    const Node& a = (*graph)[first];
    const Node& b = (*graph)[second];
    return a.op == b.op && a.operands == b.operands && a.attributes == b.attributes;
  }
};

Term apply_rules(const Term& y) {
  // A scatter into nothing still has its indices to refuse.
  if (is_empty(y) && y.op() != ir::Op::Constant && !is_scatter(y.op()) && y.op() != ir::Op::Store) return zeros_like(y);
  switch (info(y.op()).kind) {
    case OpKind::Source: return simplify_source(y);
    case OpKind::Pointwise:
    case OpKind::Math: return simplify_pointwise(y);
    case OpKind::View: return simplify_view(y);
    case OpKind::Movement: return simplify_movement(y);
    case OpKind::Reduction:
    case OpKind::Contraction: return simplify_reduction(y);
    case OpKind::Sequence:
    case OpKind::Call: return {};
    case OpKind::Composite:
      if (is_flash_attention(y.op())) return {};
      break;
  }
  ir::internal_error("composites must be expanded before they are simplified");
}

class Simplifier {
 public:
  explicit Simplifier(ir::Graph& graph) : graph_(graph), known_(0, {&graph}, {&graph}) {}

  /// The simplest form of a node whose operands are in theirs. It leaves dead nodes behind.
  Value add(Node node) {
    const Value plain = graph_.append(std::move(node));
    if (const auto found = known_.find(plain.node); found != known_.end()) return {*found};
    const Term replacement = apply_rules(Term(graph_, plain, graph_[plain.node].origin));
    if (!replacement) {
      // Each barrier starts a recomputation of its own.
      if (graph_[plain.node].op != ir::Op::Barrier) known_.insert(plain.node);
      return plain;
    }

    // What the rule appended gets simplified in turn.
    const NodeId begin = plain.node + 1;
    const NodeId end = graph_.size();
    std::vector<Value> simplified;
    const auto renamed = [&](Value value) { return value.node < begin ? value : simplified[value.node - begin]; };
    for (NodeId id = begin; id < end; ++id) {
      Node step = graph_[id];
      std::ranges::transform(step.operands, step.operands.begin(), renamed);
      simplified.push_back(add(std::move(step)));
    }
    return renamed(replacement.value());
  }

 private:
  ir::Graph& graph_;
  std::unordered_set<NodeId, SameComputation, SameComputation> known_;
};

}  // namespace

ir::Graph simplify(const ir::Graph& graph) {
  std::optional<Simplifier> simplifier;
  return remove_dead_nodes(rewrite(graph, [&](ir::Graph& target, Node node) {
    if (!simplifier) simplifier.emplace(target);
    return std::vector{simplifier->add(std::move(node))};
  }));
}

}  // namespace hagane::passes
