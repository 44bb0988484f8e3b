#include "passes/unroll_reductions.h"

#include "ir/rewrite.h"
#include "ir/term.h"
#include "passes/simplify.h"

namespace hagane::passes {
namespace {

using ir::Op;
using ir::Term;

constexpr int64_t kMostTerms = 4;

std::optional<Op> combiner_of(Op reduction) {
  switch (reduction) {
    case Op::Sum: return Op::Add;
    case Op::Prod: return Op::Mul;
    case Op::Amax: return Op::Maximum;
    case Op::Amin: return Op::Minimum;
    default: return std::nullopt;
  }
}

bool is_tiny(const ir::Graph& graph, const ir::Node& node) {
  if (!combiner_of(node.op)) return false;
  ir::Expr terms = 1;
  for (const int64_t axis : node.attributes[ir::attr::kAxes]) terms *= graph.type(node.operands[0]).shape[axis];
  return terms.is_constant() && terms.constant() <= kMostTerms;
}

Term unrolled(const Term& x, Op reduction, const ir::Axes& axes) {
  ir::Terms terms = {x};
  for (const int64_t axis : axes) {
    ir::Terms finer;
    for (const Term& term : terms) {
      for (int64_t i = 0; i < x.size(axis).constant(); ++i) finer.push_back(slice(term, axis, i, 1));
    }
    terms = std::move(finer);
  }
  Term total = reduction == Op::Sum ? widen(terms[0]) + 0.0 : widen(terms[0]);  // a sum of -0 is 0
  for (const Term& term : std::span(terms).subspan(1)) total = pointwise(*combiner_of(reduction), total, widen(term));
  return cast(total, x.dtype());
}

}  // namespace

ir::Graph unroll_reductions(const ir::Graph& graph) {
  bool found = false;
  for (ir::NodeId id = 0; id < graph.size() && !found; ++id) found = is_tiny(graph, graph[id]);
  if (!found) return graph;
  return simplify(rewrite(graph, [](ir::Graph& target, ir::Node node) {
    if (!is_tiny(target, node)) return copy_node(target, std::move(node));
    const Term x(target, node.operands[0], node.origin);
    return std::vector{unrolled(x, node.op, node.attributes[ir::attr::kAxes]).value()};
  }));
}

}  // namespace hagane::passes
