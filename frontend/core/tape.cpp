// Putting ops on the tape.

#include "frontend/core/tape.h"

#include <atomic>

#include "frontend/compile/trace.h"
#include "frontend/core/context.h"
#include "frontend/core/op_node.h"

namespace hagane::detail {
namespace {

using ir::Op;

uint64_t next_serial() {
  static std::atomic<uint64_t> count = 0;
  return count.fetch_add(1, std::memory_order_relaxed);
}

}  // namespace

TapeNode::TapeNode(std::vector<Edge> inputs, int results)
    : inputs(std::move(inputs)), results(results), serial(next_serial()) {}

TapeNode::~TapeNode() {
  // A long chain would overflow the stack if each node destroyed its own inputs.
  std::vector<Edge> dying = std::move(inputs);
  while (!dying.empty()) {
    const Edge last = std::move(dying.back());
    dying.pop_back();
    if (last.node.use_count() != 1) continue;
    std::ranges::move(last.node->inputs, std::back_inserter(dying));
    last.node->inputs.clear();
  }
}

std::vector<Value> values_of(const std::vector<Variable>& variables) {
  std::vector<Value> values(variables.size());
  std::ranges::transform(variables, values.begin(), &Variable::value);
  return values;
}

std::vector<Variable> results_of(const Value& first, const std::shared_ptr<TapeNode>& taped) {
  std::vector<Variable> results;
  for (int result = 0; result < std::ssize(first.node->types); ++result) {
    const bool is_differentiable = taped && is_floating_point(first.node->types[result].dtype);
    results.push_back({{first.node, result}, is_differentiable ? Edge{taped, result} : Edge{}});
  }
  return results;
}

std::vector<Variable> put_on_tape(const Value& first, const std::vector<Variable>& operands) {
  std::shared_ptr<TapeNode> taped;
  const bool has_edge = std::ranges::any_of(operands, [](const Variable& operand) { return bool(operand.edge); });
  if (has_edge && context().grad_enabled && is_floating_point(first.type().dtype) && first.node->op != Op::Detach) {
    std::vector<Edge> edges(operands.size());
    std::ranges::transform(operands, edges.begin(), &Variable::edge);
    taped = std::make_shared<OpNode>(std::move(edges), first);
    if (Trace* trace = context().trace) trace->adopt(taped);
  }
  return results_of(first, taped);
}

std::vector<Variable> apply_all(Op op, const std::vector<Variable>& operands, const ir::Attributes& attributes) {
  return put_on_tape(make_node(op, values_of(operands), attributes), operands);
}

Variable apply(Op op, const std::vector<Variable>& operands, const ir::Attributes& attributes) {
  return std::move(apply_all(op, operands, attributes).front());
}

Variable with_own_edge(const Variable& x) {
  return {x.value, x.edge ? apply(Op::Reshape, {x}, {ir::attr::kShape(x.type().shape)}).edge : Edge{}};
}

}  // namespace hagane::detail
