// The tape's nodes for recorded ops.

#include "frontend/core/tape.h"

#include <atomic>

#include "autograd/differentiate.h"
#include "frontend/compile/trace.h"
#include "frontend/core/context.h"

namespace hagane::detail {
namespace {

using ir::Op;

/// Ops whose derivatives need only types. They keep nothing alive, and can be walked any number of times.
bool is_linear(Op op) {
  return ir::info(op).kind == ir::OpKind::View || op == Op::Add || op == Op::Sub || op == Op::Neg || op == Op::Cast ||
         op == Op::Sum || op == Op::Mean || op == Op::Concat || op == Op::Overwrite;
}

/// Records what `wanted` need of a graph, given the recorded values of its first nodes.
std::vector<Value> record_graph(const ir::Graph& graph, std::vector<Value> known, std::span<const ir::Value> wanted) {
  known.resize(graph.size());
  std::vector<bool> needed(graph.size());
  for (const ir::Value value : wanted) {
    if (value) needed[value.node] = true;
  }
  for (ir::NodeId id = graph.size() - 1; id >= 0; --id) {
    if (!needed[id] || known[id]) continue;
    for (const ir::Value operand : graph[id].operands) needed[operand.node] = true;
  }

  const auto find = [&](ir::Value value) {
    return value ? Value{known[value.node].node, known[value.node].result + value.result} : Value{};
  };
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    if (!needed[id] || known[id]) continue;
    const ir::Node& node = graph[id];
    ir::ensure(node.op != Op::Input, "a derivative reads a value that was not saved");
    std::vector<Value> operands(node.operands.size());
    std::ranges::transform(node.operands, operands.begin(), find);
    known[id] = make_node(node.op, std::move(operands), node.attributes, node.types, node.origin);
  }
  std::vector<Value> values(wanted.size());
  std::ranges::transform(wanted, values.begin(), find);
  return values;
}

/// Differentiates one op with the same rules as the compiler, on a graph that holds just that op.
class OpNode : public TapeNode {
 public:
  OpNode(std::vector<Edge> edges, const Value& result)
      : TapeNode(std::move(edges), static_cast<int>(result.node->types.size())),
        op_(result.node->op),
        attributes_(result.node->attributes),
        types_(result.node->types),
        origin_(result.node->origin) {
    for (const Value& operand : result.node->operands) types_.push_back(operand.type());
    if (is_linear(op_)) return;
    saved_ = result.node->operands;
    saved_.push_back(op_ == Op::Matmul ? Value{} : result);
  }

  std::vector<Value> backward(std::vector<Value> gradients) override {
    ir::Graph graph;
    std::vector<ir::Value> operands;
    std::vector<ir::Value> targets;
    for (size_t i = 0; i < inputs.size(); ++i) {
      operands.push_back(graph.add_input({}, types_[results + i]));
      if (inputs[i]) targets.push_back(operands.back());
    }
    const ir::Value first =
        graph.append({op_, operands, attributes_, {types_.begin(), types_.begin() + results}, origin_});

    std::vector<Value> known = saved_;
    known.resize(graph.size());
    std::vector<ir::Value> outputs;
    std::vector<ir::Value> tangents;
    for (int result = 0; result < results; ++result) {
      if (!gradients[result]) continue;
      outputs.push_back({first.node, result});
      tangents.push_back(graph.add_input({}, types_[result]));
      known.push_back(std::move(gradients[result]));
    }

    const std::vector<ir::Value> found = autograd::differentiate(graph, outputs, tangents, targets);
    std::vector<ir::Value> wanted(inputs.size());
    for (size_t i = 0, next = 0; i < inputs.size(); ++i) {
      if (inputs[i]) wanted[i] = found[next++];
    }
    return record_graph(graph, std::move(known), wanted);
  }

  void release() override { saved_.clear(); }
  bool is_spent() const override { return saved_.empty() && !is_linear(op_); }
  void simplify_sizes() override { detail::simplify_sizes(attributes_, types_); }

 private:
  Op op_;
  ir::Attributes attributes_;
  std::vector<ir::TensorType> types_;  // of the results, then of the operands
  ir::Origin origin_;
  std::vector<Value> saved_;  // the operands, then the result
};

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

std::vector<Variable> apply_all(Op op, const std::vector<Variable>& operands, const ir::Attributes& attributes) {
  std::vector<Value> values(operands.size());
  std::ranges::transform(operands, values.begin(), &Variable::value);
  const Value first = make_node(op, std::move(values), attributes);

  std::shared_ptr<TapeNode> taped;
  const bool has_edge = std::ranges::any_of(operands, [](const Variable& operand) { return bool(operand.edge); });
  if (has_edge && context().grad_enabled && is_floating_point(first.type().dtype) && op != Op::Detach) {
    std::vector<Edge> edges(operands.size());
    std::ranges::transform(operands, edges.begin(), &Variable::edge);
    taped = std::make_shared<OpNode>(std::move(edges), first);
    if (Trace* trace = context().trace) trace->adopt(taped);
  }

  std::vector<Variable> results;
  for (int result = 0; result < std::ssize(first.node->types); ++result) {
    const bool is_differentiable = taped && is_floating_point(first.node->types[result].dtype);
    results.push_back({{first.node, result}, is_differentiable ? Edge{taped, result} : Edge{}});
  }
  return results;
}

Variable apply(Op op, const std::vector<Variable>& operands, const ir::Attributes& attributes) {
  return std::move(apply_all(op, operands, attributes).front());
}

}  // namespace hagane::detail
