// Putting ops on the tape.

#include "frontend/core/tape.h"

#include "frontend/compile/trace.h"
#include "frontend/core/context.h"
#include "frontend/core/dismantle.h"
#include "frontend/core/op_node.h"

namespace hagane::detail {
namespace {

using ir::Op;

class NoDerivative : public TapeNode {
 public:
  NoDerivative(std::vector<Edge> edges, int count, std::string_view why)
      : TapeNode(std::move(edges), count), why_(why) {}

  std::vector<Variable> backward(std::vector<Variable> /*gradients*/) override {
    refuse_gradient(*this, why_);
    return {};
  }
  std::shared_ptr<TapeNode> clone() const override { return std::make_shared<NoDerivative>(*this); }

 private:
  std::string_view why_;
};

}  // namespace

TapeNode::TapeNode(std::vector<Edge> inputs, int results)
    : inputs(std::move(inputs)),
      results(results),
      serial(unique_number()),
      origin(current_origin()),
      op(context().op),
      region(context().region) {}

TapeNode::TapeNode(const TapeNode& other)
    : enable_shared_from_this(other),
      inputs(other.inputs),
      results(other.results),
      serial(unique_number()),
      origin(other.origin),
      op(other.op),
      region(other.region != 0 ? other.region : context().region),
      hooks(other.hooks),
      spread(other.spread) {}

TapeNode::~TapeNode() {
  hooks = nullptr;  // they may hold tensors whose history is among the inputs
  dismantle(std::move(inputs), &TapeNode::inputs);
}

std::string TapeNode::name() const {
  std::string text;
  bool starts_word = true;
  for (const char letter : origin.op) {
    if (letter != '_')
      text += static_cast<char>(starts_word && letter >= 'a' && letter <= 'z' ? letter - 'a' + 'A' : letter);
    starts_word = letter == '_';
  }
  return text + (origin.backward ? "BackwardBackward0" : "Backward0");
}

std::shared_ptr<TapeNode> TapeNode::clone() const { ir::internal_error("a tape node cannot be part of a trace"); }

void adopt_into_trace(const std::shared_ptr<TapeNode>& node) {
  if (Trace* trace = context().trace) trace->adopt(node);
}

void refuse_gradient(const TapeNode& node, std::string_view why) {
  try {
    ir::throw_error(node.origin, why);
  } catch (const Error& error) {
    if (context().trace == nullptr || !context().trace->is_speculating) throw;
    context().trace->refusals.emplace_back(node.shared_from_this(), error.what());
  }
}

void require_unchanged(const TapeNode& node, const Watch& watch) {
  if (!watch.version) return;
  watch.version->is_needed = true;
  if (!watch.is_stale()) return;
  const ir::Origin& write = watch.version->overwritten_at;
  refuse_gradient(node,
                  fmt::format("a tensor that its derivative needs has been modified in place, by {}{}{}; modify a "
                              "clone, or call backward first",
                              write.op, write.file.empty() ? "" : " at ", ir::place(write)));
}

std::shared_ptr<TapeNode> without_derivative(std::vector<Edge> inputs, int results, std::string_view why) {
  const bool has_edge = std::ranges::any_of(inputs, [](const Edge& edge) { return bool(edge); });
  return has_edge && context().grad_enabled ? make_tape_node<NoDerivative>(std::move(inputs), results, why) : nullptr;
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
    taped = make_tape_node<OpNode>(std::move(edges), first);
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
