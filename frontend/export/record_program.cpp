#include "frontend/export/record_program.h"

#include "frontend/core/enclosure.h"
#include "frontend/core/tensor_impl.h"
#include "frontend/dispatch.h"
#include "frontend/files/file.h"

namespace hagane::detail {
namespace {

using ir::Expr;

Expr at_sizes(const Expr& size, const ir::Shape& sizes) {
  return size.is_constant() ? size : ir::substitute(size, [&](const ir::Atom& leaf) { return sizes[leaf.id]; });
}

/// A symbol that is a whole dimension of an input is that size, even a symbolic one. Any other is a number.
ir::Shape solve_for(const StaticProgram& program, const std::vector<Tensor>& inputs) {
  ir::Shape sizes;
  if (program.graph.symbols.empty()) return sizes;
  std::map<int, ir::Sizes> given;
  for (int input = 0; input < std::ssize(inputs); ++input)
    std::ranges::transform(shape_of(inputs[input]), std::back_inserter(given[input]), size_hint);
  KnownSizes known(program.graph.symbols.size());
  solve_sizes(program.graph, given, known);
  for (size_t id = 0; id < known.size(); ++id) sizes.emplace_back(known[id].value_or(program.graph.symbols[id].hint));

  for (int input = 0; input < std::ssize(inputs); ++input) {
    const ir::Shape& declared = program.input_type(input).shape;
    const ir::Shape shape = shape_of(inputs[input]);
    for (size_t axis = 0; axis < std::min(declared.size(), shape.size()); ++axis) {
      const ir::Atom* const atom = declared[axis].as_atom();
      if (atom != nullptr && atom->kind == ir::Atom::Kind::Symbol && sizes[atom->id] == size_hint(shape[axis]))
        sizes[atom->id] = shape[axis];
    }
  }
  return sizes;
}

bool holds(const ir::Constraint& constraint, const ir::Shape& sizes) {
  using Relation = ir::Constraint::Relation;
  const Expr left = at_sizes(constraint.left, sizes);
  const Expr right = at_sizes(constraint.right, sizes);
  if (constraint.relation == Relation::LessOrEqual) return size_le(left, right);
  return same_size(left, right) == (constraint.relation == Relation::Equal);
}

}  // namespace

ir::Shape bind_sizes(const StaticProgram& program, const std::vector<Tensor>& inputs) {
  const ir::Graph& graph = program.graph;
  if (std::ssize(inputs) != program.arguments())
    fail("takes {} input{}, not {}", program.arguments(), program.arguments() == 1 ? "" : "s", inputs.size());
  ir::Shape sizes = solve_for(program, inputs);
  const auto values = [&] {
    ir::Sizes hints(sizes.size());
    std::ranges::transform(sizes, hints.begin(), size_hint);
    return describe_symbols(graph, hints);
  };
  for (int input = 0; input < std::ssize(inputs); ++input) {
    const ir::TensorType& type = program.input_type(input);
    ir::Shape shape = type.shape;
    for (Expr& size : shape) size = at_sizes(size, sizes);
    if (inputs[input].dtype() == type.dtype && same_shape(shape_of(inputs[input]), shape)) continue;
    fail("the input {} must be {}{}, not {}", quote(graph.inputs()[input].name), to_string(type, graph.symbol_names()),
         shape != type.shape ? " with " + values() : "", describe(inputs[input]));
  }
  for (const ir::Constraint& constraint : program.constraints) {
    if (!holds(constraint, sizes)) fail("needs {}, but has {}", to_string(constraint, graph.symbol_names()), values());
  }
  return sizes;
}

std::vector<Value> weights_on(Device device, const StaticProgram& program) {
  const OutsideEnclosures outside;
  std::vector<Value> weights;
  for (int input = program.arguments(); input < std::ssize(program.graph.inputs()); ++input) {
    const std::span bytes = program.weight(input);
    weights.push_back(
        make_leaf(program.input_type(input), copy_of({}, bytes.data(), std::ssize(bytes), device, current_origin())));
  }
  return weights;
}

std::vector<Tensor> record_program(const StaticProgram& program, const std::vector<Tensor>& inputs,
                                   const ir::Shape& sizes, const std::vector<Value>& weights) {
  const ir::Graph& graph = program.graph;
  std::vector<std::vector<Tensor>> results(graph.size());
  for (size_t input = 0; input < graph.inputs().size(); ++input) {
    results[graph.inputs()[input].value.node] = {input < inputs.size() ? inputs[input]
                                                                       : make_tensor({weights[input - inputs.size()]})};
  }
  const auto find = [&](ir::Value value) { return results[value.node][value.result]; };
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    const ir::Node& node = graph[id];
    if (node.op == ir::Op::Input) continue;
    std::vector<Tensor> operands(node.operands.size());
    std::ranges::transform(node.operands, operands.begin(), find);
    results[id] =
        record_all(node.op, operands, node.attributes.with_sizes([&](const Expr& it) { return at_sizes(it, sizes); }));
  }

  std::vector<Tensor> outputs;
  for (const ir::Port& port : graph.outputs) outputs.push_back(find(port.value).contiguous().clone());
  std::vector<Tensor> updated;
  for (const ir::Update& update : graph.updates) updated.push_back(find(update.value).clone());
  for (size_t i = 0; i < updated.size(); ++i) write(inputs[graph.updates[i].input], updated[i]);
  return outputs;
}

}  // namespace hagane::detail
