#include "ir/calls.h"

#include "ir/external.h"
#include "ir/interpreter.h"
#include "ir/requirements.h"

namespace hagane::ir {
namespace {

std::vector<Array> run_loop(const Callee& loop, std::vector<Array> state, std::span<const int64_t> symbols) {
  while (interpret(loop.regions[0], state, symbols).front()[0].integer() != 0)
    interpret(loop.regions[1], state, symbols);
  state.resize(loop.regions[1].updates.size());
  return state;
}

std::vector<Array> run_external(const Callee& callee, std::vector<Array> operands, std::span<const int64_t> symbols,
                                const Origin& origin) {
  std::vector<Array> results;
  for (const TensorType& type : callee.result_types()) results.emplace_back(type, symbols);
  std::vector<void*> buffers;
  for (std::vector<Array>* arrays : {&operands, &results}) {
    for (Array& array : *arrays) buffers.push_back(array.bytes().data());
  }
  call_external(callee.name, ExternalMemory::Host, prepare_external(callee, buffers, symbols, origin));
  return results;
}

/// Calls `visit(i, index[i])` wherever the mask is set.
template <class Visit>
void for_each_active(const Node& node, const Array& memory, const Array& index, const Array& mask, const Visit& visit) {
  for (int64_t i = 0; i < index.count(); ++i) {
    if (mask[i].integer() == 0) continue;
    const int64_t place = index[i].integer();
    if (place < 0 || place >= memory.count())
      fail(named(node.origin, node.op), "index {} is out of range for size {}", place, memory.count());
    visit(i, place);
  }
}

void store_in_place(const Node& node, Array& memory, const Array& index, const Array& mask, const Array& value) {
  for_each_active(node, memory, index, mask, [&](int64_t i, int64_t place) { memory.set(place, value[i]); });
}

/// Memory is written in place, since a copy for each store would take the square of its size.
void run_block(const Graph& body, std::vector<Array>& inputs, std::span<const int64_t> symbols) {
  std::vector<Array> computed(body.size());
  std::vector<Array*> values(body.size());
  for (size_t i = 0; i < inputs.size(); ++i) values[body.inputs()[i].value.node] = &inputs[i];
  for (NodeId id = 0; id < body.size(); ++id) {
    const Node& node = body[id];
    std::vector<const Array*> operands;
    for (const Value operand : node.operands) operands.push_back(values[operand.node]);
    if (node.op == Op::Store) {
      values[id] = values[node.operands[0].node];
      store_in_place(node, *values[id], *operands[1], *operands[2], *operands[3]);
    } else if (node.op != Op::Input) {
      values[id] = &(computed[id] = interpret(node, operands, symbols));
    }
  }
}

std::vector<Array> run_blocks(const Graph& body, std::vector<Array> inputs, std::span<const int64_t> symbols) {
  inputs.insert(inputs.begin(), kGridAxes, Array(DType::Int64, {}));
  while (inputs.size() < body.inputs().size())
    inputs.emplace_back(body.type(body.inputs()[inputs.size()].value), symbols);
  Sizes grid;
  for (const Port& size : body.outputs)
    grid.push_back(std::max<int64_t>(interpret(body.producer(size.value), {}, symbols)[0].integer(), 0));
  for (int64_t program = 0; program < grid[0] * grid[1] * grid[2]; ++program) {
    for (int64_t axis = 0, rest = program; axis < kGridAxes; rest /= grid[axis++])
      inputs[axis].set(0, {DType::Int64, rest % grid[axis]});
    run_block(body, inputs, symbols);
  }
  std::vector<Array> results;
  for (const Update& update : body.updates) results.push_back(std::move(inputs[update.input]));
  return results;
}

}  // namespace

std::vector<Array> interpret_call(const Node& node, std::span<const Array* const> operands,
                                  std::span<const int64_t> symbols) {
  const Callee& callee = *node.attributes[attr::kCallee];
  const Sizes sizes = evaluate(node.attributes[attr::kSizes], symbols);
  std::vector<Array> inputs;
  for (const Array* operand : operands) inputs.push_back(*operand);
  switch (callee.kind) {
    case Callee::Kind::Branch:
      return interpret(callee.regions[inputs[0][0].integer() != 0 ? 0 : 1], std::span(inputs).subspan(1), sizes);
    case Callee::Kind::Loop: return run_loop(callee, std::move(inputs), sizes);
    case Callee::Kind::Blocks: return run_blocks(callee.regions[0], std::move(inputs), sizes);
    default: return run_external(callee, std::move(inputs), sizes, named(node.origin, Op::Call));
  }
}

Array interpret_access(const Node& node, std::span<const Array* const> operands) {
  const Array& memory = *operands[0];
  const Array& index = *operands[1];
  const Array& mask = *operands[2];
  Array result = *operands[node.op == Op::Store ? 0 : 3];
  if (node.op == Op::Store) {
    store_in_place(node, result, index, mask, *operands[3]);
    return result;
  }
  for_each_active(node, memory, index, mask, [&](int64_t i, int64_t place) { result.set(i, memory[place]); });
  return result;
}

}  // namespace hagane::ir
