#include "ir/composites.h"

#include "ir/composites/expansions.h"
#include "ir/rewrite.h"

namespace hagane::ir {
namespace {

Terms run_expansion(Op op, const Terms& operands, const Attributes& attributes) {
  switch (op) {
#define HAGANE_CASE(op, name, kind, count, function, attribute_names) \
  case Op::op: return expansion::function(operands, attributes);
    HAGANE_COMPOSITES(HAGANE_CASE)
#undef HAGANE_CASE
    default: internal_error("a primitive has no expansion");
  }
}

}  // namespace

std::vector<Value> expand(Graph& graph, Op op, std::span<const Value> operands, const Attributes& attributes,
                          const Origin& origin) {
  if (operands.empty()) fail(named(origin, op), "needs operands");
  Terms terms;
  for (const Value operand : operands) terms.emplace_back(graph, operand, named(origin, op));
  std::vector<Value> results;
  for (const Term& result : run_expansion(op, terms, attributes)) results.push_back(result.value());
  return results;
}

Graph expand_composites(const Graph& graph) {
  return remove_dead_nodes(rewrite(graph, [](Graph& target, Node node) {
    if (info(node.op).kind != OpKind::Composite) return copy_node(target, std::move(node));
    return expand(target, node.op, node.operands, node.attributes, node.origin);
  }));
}

}  // namespace hagane::ir
