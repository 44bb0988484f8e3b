#include "tests/support/block_graph.h"

#include "ir/callee.h"
#include "ir/composites.h"
#include "ir/term.h"

namespace hagane::testing {
namespace {

using ir::Op;
using ir::Term;

constexpr int64_t kPrograms = 3;

ir::TensorType memory_for(const ir::TensorType& block) {
  return {block.dtype, {ir::element_count(block.shape) * kPrograms}};
}

/// A `load` or a `store` of this program's part of the memory.
Term access(Op op, const Term& memory, const Term& id, const Term& value) {
  const ir::Shape flat = {ir::element_count(value.shape())};
  const Term first = id * id.emit(Op::Size, {}, {ir::attr::kSize(flat[0])});
  const Term offsets = broadcast(reshape(first, {1}), flat) + iota(id, flat, 0);
  return id.emit(op,
                 {memory, reshape(offsets, value.shape()), constant(id, {DType::Bool, true}, value.shape()), value});
}

}  // namespace

std::optional<RandomGraph> as_block_kernel(const RandomGraph& sample) {
  const ir::Graph inner =
      expand_composites(with_symbols(sample.graph, ir::Shape(sample.runs[0].begin(), sample.runs[0].end()), {}));
  ir::Graph body;
  RandomGraph outer = {{}, {{}, {}}};
  std::vector<ir::Value> operands;
  for (int axis = 0; axis < ir::kGridAxes; ++axis) body.add_input(fmt::format("id{}", axis), {DType::Int64, {}});
  for (const ir::Port& input : inner.inputs()) {
    operands.push_back(outer.graph.add_input(input.name, memory_for(inner.type(input.value))));
    body.add_input(fmt::format("from{}", operands.size()), outer.graph.type(operands.back()));
  }
  for (const ir::Port& output : inner.outputs)
    body.add_input(fmt::format("to{}", body.size()), memory_for(inner.type(output.value)));

  const auto input = [&](int number) { return Term(body, {number}, {}); };
  int next = ir::kGridAxes;
  std::vector<ir::Value> values;
  for (ir::NodeId id = 0; id < inner.size(); ++id) {
    ir::Node node = inner[id];
    for (ir::Value& operand : node.operands) operand = values[operand.node];
    const auto [dtype, shape] = node.types[0];
    values.push_back(node.op != Op::Input
                         ? body.append(std::move(node))
                         : access(Op::Load, input(next++), input(0), constant(input(0), {dtype, 0}, shape)).value());
  }
  for (const ir::Port& output : inner.outputs) {
    body.updates.push_back(
        {next, access(Op::Store, input(next), input(0), Term(body, values[output.value.node], {})).value()});
    ++next;
  }
  for (const int64_t size : {kPrograms, int64_t{1}, int64_t{1}})
    body.outputs.push_back(
        {fmt::format("grid{}", body.outputs.size()), constant(input(0), {DType::Int64, size}, {}).value()});

  try {
    const ir::NodeId call =
        outer.graph.add(Op::Call, operands, ir::call_attributes({ir::Callee::Kind::Blocks, {body}}, {})).node;
    for (int i = 0; i < std::ssize(inner.outputs); ++i)
      outer.graph.outputs.push_back({inner.outputs[i].name, {call, i}});
  } catch (const Error&) {
    return std::nullopt;
  }
  return outer;
}

}  // namespace hagane::testing
