#include "autograd/batch.h"

#include "ir/callee.h"
#include "ir/composites.h"
#include "ir/rewrite.h"
#include "ir/term.h"

namespace hagane::autograd {
namespace {

using ir::Expr;
using ir::Graph;
using ir::Node;
using ir::NodeId;
using ir::Op;
using ir::Shape;
using ir::Term;
using ir::Terms;
using ir::Value;
namespace attr = ir::attr;

Shape led_by(const Expr& first, Shape rest) {
  rest.insert(rest.begin(), first);
  return rest;
}

/// The attributes for operands with one more axis in front, whose first has `elements` in each example.
ir::Attributes with_leading_axis(const Node& node, const Expr& size, const Expr& elements) {
  std::vector<ir::Attribute> items = node.attributes.items();
  for (auto& [name, value] : items) {
    if (name == attr::kAxis.name) ++std::get<int64_t>(value);
    if (name == attr::kShape.name) value = led_by(size, std::get<Shape>(value));
    if (name == attr::kStrides.name) value = led_by(elements, std::get<Shape>(value));
    if (name != attr::kAxes.name) continue;
    auto& axes = std::get<ir::Axes>(value);
    for (int64_t& axis : axes) ++axis;
    if (node.op == Op::Permute) axes.insert(axes.begin(), 0);
  }
  return ir::Attributes(std::move(items));
}

/// For each node, whether it depends on a mapped input.
std::vector<bool> find_batched(const Graph& graph, const std::vector<bool>& mapped) {
  std::vector<bool> batched(graph.size());
  for (size_t i = 0; i < mapped.size(); ++i) batched[graph.inputs()[i].value.node] = mapped[i];
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (const Value operand : graph[id].operands) batched[id] = batched[id] || batched[operand.node];
  }
  return batched;
}

class Batcher {
 public:
  Batcher(const Graph& graph, const std::vector<bool>& mapped, Expr size)
      : graph_(graph), size_(std::move(size)), batched_(find_batched(graph, mapped)), terms_(graph) {
    target_.symbols = graph.symbols;
  }

  Graph run() && {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const Terms results = rebuild(id);
      for (int result = 0; result < std::ssize(results); ++result) terms_[{id, result}] = results[result];
    }
    for (const auto& [name, value] : graph_.outputs) target_.outputs.push_back({name, for_each_example(value).value()});
    return std::move(target_);
  }

 private:
  Term for_each_example(Value value) {
    return batched_[value.node] ? terms_[value] : broadcast(terms_[value], led_by(size_, graph_.type(value).shape));
  }

  Terms results_from(Value first, const ir::Origin& origin) {
    Terms results;
    for (const Value result : results_of(target_, first.node)) results.emplace_back(target_, result, origin);
    return results;
  }

  Terms rebuild(NodeId id) {
    Node node = graph_[id];
    if (node.op == Op::Input) {
      const ir::TensorType type = {node.types[0].dtype,
                                   batched_[id] ? led_by(size_, node.types[0].shape) : node.types[0].shape};
      return {Term(target_, target_.add_input(graph_.inputs()[target_.inputs().size()].name, type))};
    }
    if (batched_[id] && node.op == Op::Call) return one_by_one(node);
    if (batched_[id] && node.op == Op::Matmul && !batched_[node.operands[1].node] && node.types[0].rank() == 2)
      return {as_more_rows(node)};
    for (Value& operand : node.operands) operand = (batched_[id] ? for_each_example(operand) : terms_[operand]).value();
    if (batched_[id]) {
      const Expr elements = ir::element_count(graph_.type(graph_[id].operands[0]).shape);
      node.attributes = with_leading_axis(node, size_, elements);
    }
    return results_from(target_.add(node.op, node.operands, node.attributes, node.origin), node.origin);
  }

  /// One large product with a shared right side, rather than many thin ones.
  Term as_more_rows(const Node& node) {
    const Term left(target_, terms_[node.operands[0]].value(), node.origin);
    const Term product = matmul(reshape(left, {size_ * left.size(1), left.size(2)}), terms_[node.operands[1]]);
    return reshape(product, led_by(size_, node.types[0].shape));
  }

  /// A loop over the examples, which carries their number and the results. Its other operands are those of the call.
  Terms one_by_one(const Node& call) {
    const Term beside(target_, terms_[call.operands[0]].value(), call.origin);
    Terms operands = {constant(beside, {DType::Int64, 0}, {})};
    for (const ir::TensorType& type : call.types)
      operands.push_back(constant(beside, {type.dtype, 0}, led_by(size_, type.shape)));
    for (const Value operand : call.operands) operands.push_back(terms_[operand]);

    ir::Callee loop = {ir::Callee::Kind::Loop, std::vector<Graph>(2)};
    const Term counted = add_inputs(loop.regions[0], operands, call.origin).front();
    loop.regions[0].outputs.push_back({"go", (counted < size_value(counted, size_, DType::Int64)).value()});
    write_body(loop.regions[1], add_inputs(loop.regions[1], operands, call.origin), call);
    const Term first = beside.emit(Op::Call, operands, call_attributes(std::move(loop), call.origin));
    Terms results = results_from(first.value(), call.origin);
    results.erase(results.begin());
    return results;
  }

  Terms add_inputs(Graph& region, const Terms& operands, const ir::Origin& origin) const {
    region.symbols = graph_.symbols;
    Terms inputs;
    for (const Term& operand : operands)
      inputs.emplace_back(region, region.add_input(fmt::format("x{}", inputs.size()), operand.type()), origin);
    return inputs;
  }

  void write_body(Graph& body, const Terms& inputs, const Node& call) const {
    const Term& example = inputs[0];
    const auto its_row = [&](const Shape& shape) { return broadcast(example, led_by(1, shape)); };
    Terms operands(inputs.end() - std::ssize(call.operands), inputs.end());
    for (size_t i = 0; i < operands.size(); ++i) {
      if (!batched_[call.operands[i].node]) continue;
      const Shape& shape = graph_.type(call.operands[i]).shape;
      const Term row = example.emit(Op::Gather, {operands[i], its_row(shape)}, {attr::kAxes({0}), attr::kWrap(false)});
      operands[i] = reshape(row, shape);
    }
    const Term first = example.emit(Op::Call, operands, call.attributes);
    body.updates.push_back({0, (example + 1).value()});
    for (int i = 0; i < std::ssize(call.types); ++i) {
      const Shape& shape = call.types[i].shape;
      const Term filled =
          example.emit(Op::Scatter, {inputs[1 + i], reshape(first.result(i), led_by(1, shape)), its_row(shape)},
                       {attr::kAccumulate(false), attr::kAxes({0}), attr::kWrap(false)});
      body.updates.push_back({1 + i, filled.value()});
    }
  }

  const Graph& graph_;
  Expr size_;
  std::vector<bool> batched_;
  ir::ValueMap<Term> terms_;
  Graph target_;
};

}  // namespace

Graph batch(const Graph& graph, const std::vector<bool>& mapped, const Expr& size) {
  const Graph primitives = remove_dead_nodes(rewrite(graph, [](Graph& target, Node node) {
    if (info(node.op).kind != ir::OpKind::Composite || node.op == Op::Call) return copy_node(target, std::move(node));
    return expand(target, node.op, node.operands, node.attributes, node.origin);
  }));
  return Batcher(primitives, mapped, size).run();
}

}  // namespace hagane::autograd
