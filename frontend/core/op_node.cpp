#include "frontend/core/op_node.h"

#include "autograd/differentiate.h"
#include "ir/term.h"

namespace hagane::detail {
namespace {

using ir::Op;
/// For each node of a graph, its results if they are known.
using Known = std::vector<std::vector<Variable>>;

/// Ops whose derivatives need only types. They keep nothing alive, and can be walked any number of times.
bool is_linear(Op op) {
  return ir::info(op).kind == ir::OpKind::View || op == Op::Add || op == Op::Sub || op == Op::Neg || op == Op::Cast ||
         op == Op::Sum || op == Op::Mean || op == Op::Concat || op == Op::Overwrite;
}

OpNode::Record record_of(const Value& result) {
  const Node& node = *result.node;
  OpNode::Record record = {node.op, node.attributes, node.types, node.origin};
  for (const Value& operand : node.operands) record.types.push_back(operand.type());
  if (is_linear(node.op)) return record;
  record.saved = node.operands;
  record.saved.push_back(node.op == Op::Matmul ? Value{} : result);
  return record;
}

/// Whether it is a transposition, or a cast of one.
bool is_transposed(const Node& factor) {
  if (factor.is_leaf()) return false;
  if (factor.op == Op::Cast) return is_transposed(*factor.operands[0].node);
  return factor.op == Op::Permute && factor.attributes[ir::attr::kAxes].back() == factor.types[0].rank() - 2;
}

/// The same product, lying transposed. As the gradient of a transposed weight it then lies as the weight does.
ir::Value turned(const ir::Term& product) {
  if (product.op() != Op::Matmul) return product.value();
  return transpose(matmul(transpose(product.operand(1)), transpose(product.operand(0)))).value();
}

/// Records what `wanted` need of a graph.
std::vector<Variable> record_graph(const ir::Graph& graph, Known known, std::span<const ir::Value> wanted) {
  known.resize(graph.size());
  std::vector<bool> needed(graph.size());
  for (const ir::Value value : wanted) {
    if (value) needed[value.node] = true;
  }
  for (ir::NodeId id = graph.size() - 1; id >= 0; --id) {
    if (!needed[id] || !known[id].empty()) continue;
    for (const ir::Value operand : graph[id].operands) needed[operand.node] = true;
  }

  const auto find = [&](ir::Value value) { return value ? known[value.node][value.result] : Variable{}; };
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    if (!needed[id] || !known[id].empty()) continue;
    const ir::Node& node = graph[id];
    ir::ensure(node.op != Op::Input, "a derivative reads a value that was not saved");
    std::vector<Variable> operands(node.operands.size());
    std::ranges::transform(node.operands, operands.begin(), find);
    known[id] =
        put_on_tape(make_node(node.op, values_of(operands), node.attributes, node.types, node.origin), operands);
  }
  std::vector<Variable> variables(wanted.size());
  std::ranges::transform(wanted, variables.begin(), find);
  return variables;
}

}  // namespace

OpNode::OpNode(std::vector<Edge> edges, Record record) : TapeNode(std::move(edges), 0), record_(std::move(record)) {
  results = static_cast<int>(record_.types.size() - inputs.size());
}

OpNode::OpNode(std::vector<Edge> edges, const Value& result) : OpNode(std::move(edges), record_of(result)) {}

bool OpNode::is_spent() const { return record_.saved.empty() && !is_linear(record_.op); }

std::vector<Variable> OpNode::backward(std::vector<Variable> gradients) {
  const auto& [op, attributes, types, origin, saved] = record_;
  ir::Graph graph;
  Known known(inputs.size() + 1);
  std::vector<ir::Value> operands;
  std::vector<ir::Value> targets;
  for (size_t i = 0; i < inputs.size(); ++i) {
    operands.push_back(graph.add_input({}, types[results + i]));
    if (inputs[i]) targets.push_back(operands.back());
    if (!saved.empty()) known[i] = {{saved[i], inputs[i]}};
  }
  const ir::Value first = graph.append({op, operands, attributes, {types.begin(), types.begin() + results}, origin});
  if (!saved.empty() && saved.back()) known.back() = results_of(saved.back(), shared_from_this());

  std::vector<ir::Value> outputs;
  std::vector<ir::Value> tangents;
  for (int result = 0; result < results; ++result) {
    if (!gradients[result].value) continue;
    outputs.push_back({first.node, result});
    tangents.push_back(graph.add_input({}, types[result]));
    known.push_back({std::move(gradients[result])});
  }

  const std::vector<ir::Value> found = autograd::differentiate(graph, outputs, tangents, targets);
  std::vector<ir::Value> wanted(inputs.size());
  for (size_t i = 0, next = 0; i < inputs.size(); ++i) {
    if (inputs[i]) wanted[i] = found[next++];
    if (wanted[i] && op == Op::Matmul && is_transposed(*saved[i].node)) wanted[i] = turned({graph, wanted[i], origin});
  }
  return record_graph(graph, std::move(known), wanted);
}

}  // namespace hagane::detail
