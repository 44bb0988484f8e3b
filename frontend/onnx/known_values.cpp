#include "frontend/onnx/known_values.h"

#include <cstring>
#include <unordered_set>

#include "frontend/compile/trace.h"
#include "frontend/core/linearize.h"
#include "ir/composites.h"
#include "ir/interpreter.h"

namespace hagane::onnx {
namespace {

using namespace detail;
using ir::Expr;
using ir::Op;

/// The most elements of a value that is interpreted or guarded.
constexpr int64_t kLargestKnown = 1024;
/// Likewise within a composite, which may pad a small operand without end.
constexpr int64_t kLargestInside = int64_t{1} << 16;

thread_local int64_t examined = 0;

Value recorded(const Tensor& tensor) {
  const ScopedValue untaped(context().grad_enabled, false);
  return read(impl_of(tensor)).value;
}

int64_t guarded(const Expr& size) { return to_size(size); }

/// The input of the trace that a leaf stands for, or -1.
int slot_of(const detail::Node& leaf) {
  const Trace* trace = context().trace;
  for (int slot = 0; trace != nullptr && slot < std::ssize(trace->slots); ++slot) {
    if (trace->slots[slot].placeholder.node.get() == &leaf) return trace->slots[slot].real->device.is_cpu() ? slot : -1;
  }
  return -1;
}

Dependence own_dependence(const Value& value) {
  const ir::TensorType& type = value.type();
  const detail::Node& node = *value.node;
  if (size_hint(ir::element_count(type.shape)) > kLargestKnown || node.op == Op::Call || node.op == Op::Invoke)
    return Dependence::Data;
  if (!node.is_leaf()) return Dependence::Sizes;
  if (node.is_computed()) return value.memory()->device().is_cpu() ? Dependence::Sizes : Dependence::Data;
  if (slot_of(node) < 0) return Dependence::Data;
  return is_floating_point(type.dtype) ? Dependence::SmallFloats : Dependence::SmallIntegers;
}

/// What a value is computed from, as far as the first thing that cannot be known.
struct Sources {
  Dependence dependence = Dependence::Sizes;
  std::vector<Value> leaves;

  explicit Sources(const Value& root) {
    std::unordered_set<const ir::TensorType*> seen;
    for (std::vector<Value> waiting = {root}; !waiting.empty() && dependence != Dependence::Data;) {
      const Value value = std::move(waiting.back());
      waiting.pop_back();
      if (!seen.insert(&value.type()).second) continue;
      ++examined;
      dependence = std::max(dependence, own_dependence(value));
      if (value.node->is_leaf()) leaves.push_back(value);
      waiting.insert(waiting.end(), value.node->operands.begin(), value.node->operands.end());
    }
  }
};

/// A value in the call at hand and, if any of its elements may differ in other calls, the expressions for them all.
struct Elements {
  ir::Array values;
  ir::Shape symbolic = {};

  Expr operator[](int64_t i) const { return symbolic.empty() ? values[i].cast(DType::Int64).integer() : symbolic[i]; }

  void specialize() const {
    for (const Expr& element : symbolic) guarded(element);
  }
};

using Operands = std::vector<const Elements*>;

ir::Array array_for(const ir::TensorType& type) {
  ir::Sizes sizes(type.shape.size());
  std::ranges::transform(type.shape, sizes.begin(), guarded);
  return {type.dtype, sizes};
}

ir::Array read_leaf(const Value& leaf) {
  ir::Array array = array_for(leaf.type());
  const std::span<std::byte> bytes = array.bytes();
  if (bytes.empty()) return array;
  const std::byte* source = leaf.node->is_computed()
                                ? leaf.memory()->data()
                                : context().trace->guard_contents(slot_of(*leaf.node), bytes.size());
  std::memcpy(bytes.data(), source, bytes.size());
  return array;
}

ir::Array interpret_on(const ir::Node& node, const Operands& operands) {
  std::vector<const ir::Array*> arrays;
  for (const Elements* operand : operands) arrays.push_back(&operand->values);
  return ir::interpret(node, arrays, {});
}

/// For an op that only moves the elements of the operands in [first, last): it moves their numbers in a list instead.
ir::Shape moved(ir::Node node, Operands operands, size_t first, size_t last) {
  ir::Shape listed;
  std::deque<Elements> numbers;
  for (size_t k = 0; k < operands.size(); ++k) {
    if (k < first || k >= last) {
      operands[k]->specialize();
      continue;
    }
    numbers.push_back({{DType::Int64, operands[k]->values.sizes()}});
    for (int64_t i = 0; i < operands[k]->values.count(); ++i) {
      numbers.back().values.set(i, {DType::Int64, listed.size()});
      listed.push_back((*operands[k])[i]);
    }
    operands[k] = &numbers.back();
  }
  node.types[0].dtype = DType::Int64;
  const ir::Array chosen = interpret_on(node, operands);
  ir::Shape result;
  for (int64_t i = 0; i < chosen.count(); ++i) result.push_back(listed[chosen[i].integer()]);
  return result;
}

std::optional<Expr> combined(Op op, const Expr& a, const Expr& b) {
  switch (op) {
    case Op::Neg: return -a;
    case Op::Abs: return size_le(0, a) ? a : -a;
    case Op::Sum:
    case Op::Add: return a + b;
    case Op::Sub: return a - b;
    case Op::Prod:
    case Op::Mul: return a * b;
    case Op::Div: return to_expr(to_size(a) / to_size(b));
    case Op::Rem: return to_expr(to_size(a) % to_size(b));
    case Op::Amax:
    case Op::Maximum: return ir::max(a, b);
    case Op::Amin:
    case Op::Minimum: return ir::min(a, b);
    case Op::Eq: return same_size(a, b) ? 1 : 0;
    case Op::Ne: return same_size(a, b) ? 0 : 1;
    case Op::Lt: return size_lt(a, b) ? 1 : 0;
    case Op::Le: return size_le(a, b) ? 1 : 0;
    default: return std::nullopt;
  }
}

/// The elements of a node's result, which has `count` of them, if it can keep those of its operands symbolic.
std::optional<ir::Shape> follow_symbols(const ir::Node& node, const Operands& operands, int64_t count) {
  const ir::OpKind kind = info(node.op).kind;
  if (kind == ir::OpKind::View || node.op == Op::Gather) return moved(node, operands, 0, 1);
  if (node.op == Op::Concat || node.op == Op::Overwrite) return moved(node, operands, 0, operands.size());
  if (node.op == Op::Select) return moved(node, operands, 1, 3);
  if (node.op == Op::Scatter && !node.attributes[ir::attr::kAccumulate]) return moved(node, operands, 0, 2);

  const Elements& first = *operands.front();
  const DType dtype = node.types[0].dtype;
  if (node.op == Op::Cast && (dtype == DType::Int64 || dtype == DType::Int32)) return first.symbolic;
  if (kind == ir::OpKind::Reduction && count == 1 && node.op != Op::Argmax && node.op != Op::Argmin) {
    Expr total = first[0];
    for (int64_t i = 1; i < first.values.count(); ++i) total = *combined(node.op, total, first[i]);
    return ir::Shape{total};
  }
  if (!ir::is_pointwise(node.op)) return std::nullopt;
  const bool is_truth = node.op == Op::Cast && dtype == DType::Bool;
  ir::Shape result;
  for (int64_t i = 0; i < count; ++i) {
    const auto element = is_truth ? combined(Op::Ne, first[i], 0) : combined(node.op, first[i], (*operands.back())[i]);
    if (!element) return std::nullopt;
    result.push_back(*element);
  }
  return result;
}

Elements evaluate_node(ir::Node node, const Operands& operands) {
  Elements result;
  if (node.op == Op::Size) {
    result = {{DType::Int64, {}}, {node.attributes[ir::attr::kSize]}};
    result.values.set(0, {DType::Int64, size_hint(result.symbolic[0])});
    return result;
  }
  node.attributes = node.attributes.with_sizes(guarded);
  std::ranges::transform(node.types[0].shape, node.types[0].shape.begin(), guarded);
  result.values = interpret_on(node, operands);
  if (std::ranges::all_of(operands, [](const Elements* operand) { return operand->symbolic.empty(); })) return result;
  if (std::optional<ir::Shape> symbolic = follow_symbols(node, operands, result.values.count())) {
    if (!std::ranges::all_of(*symbolic, &Expr::is_constant)) result.symbolic = std::move(*symbolic);
  } else {
    std::ranges::for_each(operands, &Elements::specialize);
  }
  return result;
}

Elements read_elements(const Tensor& tensor) {
  break_graph("a shape, an axis or a setting depends on the values in a tensor");
  ir::Array array = array_for(type_of(tensor));
  with_bytes(tensor, [&](std::span<const std::byte> bytes) { std::ranges::copy(bytes, array.bytes().begin()); });
  return {std::move(array)};
}

Elements evaluate(const Tensor& tensor) {
  if (size_hint(ir::element_count(shape_of(tensor))) > kLargestKnown)
    fail("{} is too large to be a shape or a setting", describe(tensor));
  const Value root = recorded(tensor);
  const Sources sources(root);
  if (sources.dependence == Dependence::Data) return read_elements(tensor);

  GraphWriter writer;
  for (const Value& leaf : sources.leaves) writer.add_input(leaf, "");
  writer.append(creation_order(std::array{root.node.get()}));
  writer.graph.outputs = {{"", writer[root]}};
  const ir::Graph graph = ir::expand_composites(writer.graph);
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    if (size_hint(ir::element_count(graph[id].types[0].shape)) > kLargestInside)
      fail("a shape or a setting is computed by way of more than {} elements", kLargestInside);
  }
  std::vector<Elements> values(graph.size());
  for (size_t i = 0; i < sources.leaves.size(); ++i)
    values[graph.inputs()[i].value.node] = {read_leaf(sources.leaves[i])};
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    Operands operands;
    for (const ir::Value operand : graph[id].operands) operands.push_back(&values[operand.node]);
    if (graph[id].op != Op::Input) values[id] = evaluate_node(graph[id], operands);
  }
  return std::move(values[graph.outputs[0].value.node]);
}

}  // namespace

ir::Shape known_sizes(const Tensor& tensor) {
  const Elements elements = evaluate(tensor);
  ir::Shape sizes;
  for (int64_t i = 0; i < elements.values.count(); ++i) sizes.push_back(canonical_size(elements[i]));
  return sizes;
}

std::vector<int64_t> known_integers(const Tensor& tensor) { return to_sizes(known_sizes(tensor)).vec(); }

std::vector<double> known_reals(const Tensor& tensor) {
  const Elements elements = evaluate(tensor);
  elements.specialize();
  std::vector<double> reals;
  for (int64_t i = 0; i < elements.values.count(); ++i) reals.push_back(elements.values[i].cast(DType::Float64).real());
  return reals;
}

Dependence dependence_of(const Tensor& tensor) { return Sources(recorded(tensor)).dependence; }

int64_t nodes_examined() { return examined; }

std::optional<ir::Literal> uniform_value(const Tensor& tensor) {
  Value value = recorded(tensor);
  while (!value.node->is_leaf() && info(value.node->op).kind == ir::OpKind::View)
    value = Value(value.node->operands[0]);
  if (value.node->op != Op::Constant) return std::nullopt;
  return value.node->attributes[ir::attr::kValue];
}

}  // namespace hagane::onnx
