#include "ir/interpreter.h"

#include <array>
#include <cmath>

#include "ir/calls.h"
#include "ir/composites.h"
#include "ir/pointwise.h"
#include "ir/requirements.h"
#include "ir/rewrite.h"
#include "ir/sequences.h"
#include "ir/verifier.h"

namespace hagane::ir {
namespace {

/// The dtype that sums and products of `dtype` are kept in until the end.
DType accumulator_dtype(DType dtype) { return is_floating_point(dtype) ? DType::Float64 : DType::Int64; }

Literal combine(Op op, const Literal& a, const Literal& b) { return *apply_pointwise(op, std::array{a, b}, a.dtype()); }

/// The elements of `x` at start + each offset, combined by `op`.
Literal fold(Op op, Literal total, const Array& x, int64_t start, std::span<const int64_t> offsets) {
  for (const int64_t offset : offsets) total = combine(op, total, x[start + offset].cast(total.dtype()));
  return total;
}

Literal find_extreme(Op op, const Array& x, int64_t start, std::span<const int64_t> offsets) {
  size_t best = 0;
  for (size_t i = 1; i < offsets.size(); ++i) {
    const Literal leader = x[start + offsets[best]];
    const Literal challenger = x[start + offsets[i]];
    if (std::isnan(leader.real())) break;
    const auto pair = op == Op::Argmax ? std::array{leader, challenger} : std::array{challenger, leader};
    if (std::isnan(challenger.real()) || apply_pointwise(Op::Lt, pair, DType::Bool)->integer() != 0) best = i;
  }
  return {DType::Int64, best};
}

/// One long chain of additions would make the oracle less accurate than what it judges.
constexpr int64_t kLongestChain = 32;

Literal sum_by_halves(const Array& x, int64_t start, std::span<const int64_t> offsets) {
  const DType dtype = accumulator_dtype(x.dtype());
  if (std::ssize(offsets) <= kLongestChain) return fold(Op::Add, {dtype, 0}, x, start, offsets);
  const size_t half = offsets.size() / 2;
  return combine(Op::Add, sum_by_halves(x, start, offsets.first(half)), sum_by_halves(x, start, offsets.subspan(half)));
}

Literal reduce_row(Op op, const Array& x, int64_t start, std::span<const int64_t> offsets) {
  switch (op) {
    case Op::Sum: return sum_by_halves(x, start, offsets);
    case Op::Prod: return fold(Op::Mul, {accumulator_dtype(x.dtype()), 1}, x, start, offsets);
    case Op::Amax: return fold(Op::Maximum, Literal::lowest(x.dtype()), x, start, offsets);
    case Op::Amin: return fold(Op::Minimum, Literal::highest(x.dtype()), x, start, offsets);
    default: return find_extreme(op, x, start, offsets);
  }
}

template <class Number>
Number dot_by_halves(const Number* row, const Number* column, int64_t stride, int64_t depth) {
  if (const int64_t half = depth / 2; depth > kLongestChain) {
    return dot_by_halves(row, column, stride, half) +
           dot_by_halves(row + half, column + half * stride, stride, depth - half);
  }
  Number sum = 0;
  for (int64_t k = 0; k < depth; ++k) sum += row[k] * column[k * stride];
  return sum;
}

/// `Number` is double or uint64_t, to match the accumulator's dtype.
template <class Number>
void multiply(const Array& a, const Array& b, Array& result) {
  const auto numbers = [](const Array& x) {
    std::vector<Number> all(x.count());
    for (int64_t i = 0; i < x.count(); ++i) x[i].cast(accumulator_dtype(x.dtype())).store(&all[i]);
    return all;
  };
  const std::vector<Number> left = numbers(a);
  const std::vector<Number> right = numbers(b);
  const int64_t rows = a.sizes().end()[-2];
  const int64_t depth = a.sizes().back();
  const int64_t columns = b.sizes().back();
  for (int64_t i = 0; i < result.count(); ++i) {
    const int64_t row = i / columns;
    const int64_t column = row / rows * depth * columns + i % columns;
    const Number sum = dot_by_halves(left.data() + row * depth, right.data() + column, columns, depth);
    result.set(i, Literal(result.dtype(), sum));
  }
}

class NodeInterpreter {
 public:
  NodeInterpreter(const Node& node, std::span<const Array* const> operands, std::span<const int64_t> symbols)
      : node_(node), operands_(operands), symbols_(symbols), result_(node.types[0], symbols) {}

  Array run() && {
    switch (info(node_.op).kind) {
      case OpKind::Source: generate(); break;
      case OpKind::Pointwise:
      case OpKind::Math: map(); break;
      case OpKind::View: read(viewed_positions()); break;
      case OpKind::Movement: move(); break;
      case OpKind::Reduction: reduce(); break;
      case OpKind::Sequence: interpret_sequence(node_, operands_, result_); break;
      case OpKind::Contraction: contract(); break;
      case OpKind::Call:
        if (node_.op != Op::Invoke) return interpret_access(node_, operands_);
        return interpret_call(node_, operands_, symbols_).at(attribute(attr::kResult));
      case OpKind::Composite: internal_error("a composite is interpreted by way of its expansion");
    }
    return std::move(result_);
  }

 private:
  template <class T>
  const T& attribute(AttributeKey<T> key) const {
    return node_.attributes[key];
  }
  int64_t value(AttributeKey<Expr> key) const { return evaluate(attribute(key), symbols_); }
  const Array& operand(size_t i) const { return *operands_[i]; }

  Origin origin() const { return named(node_.origin, node_.op); }

  void read(std::span<const int64_t> places) {
    for (int64_t i = 0; i < result_.count(); ++i) result_.set(i, operand(0)[places[i]]);
  }

  void write(const Array& source, std::span<const int64_t> places, std::optional<Op> combiner = {}) {
    for (int64_t i = 0; i < source.count(); ++i) {
      result_.set(places[i], combiner ? combine(*combiner, result_[places[i]], source[i]) : source[i]);
    }
  }

  void generate() {
    if (node_.op == Op::Size) return result_.set(0, {DType::Int64, value(attr::kSize)});
    const int64_t axis = node_.op == Op::Iota ? attribute(attr::kAxis) : -1;
    const Sizes strides = row_major_strides(result_.sizes());
    for (int64_t i = 0; i < result_.count(); ++i) {
      result_.set(
          i, axis < 0 ? attribute(attr::kValue) : Literal(DType::Int64, i / strides[axis] % result_.sizes()[axis]));
    }
  }

  void map() {
    std::vector<Literal> elements(operands_.size());
    for (int64_t i = 0; i < result_.count(); ++i) {
      for (size_t k = 0; k < elements.size(); ++k) elements[k] = operand(k)[i];
      const std::optional<Literal> element = apply_pointwise(node_.op, elements, result_.dtype());
      if (!element) fail(origin(), "integer division by zero");
      result_.set(i, *element);
    }
  }

  std::vector<int64_t> region(const Sizes& sizes) const {
    return positions(value(attr::kOffset), sizes, evaluate(attribute(attr::kStrides), symbols_));
  }

  std::vector<int64_t> viewed_positions() const {
    const Sizes& sizes = result_.sizes();
    const Sizes dense = row_major_strides(operand(0).sizes());
    Sizes strides = dense;
    switch (node_.op) {
      case Op::Permute:
        std::ranges::transform(attribute(attr::kAxes), strides.begin(), [&](int64_t axis) { return dense[axis]; });
        return positions(0, sizes, strides);
      case Op::Broadcast:
        for (size_t axis = 0; axis < sizes.size(); ++axis) strides[axis] *= operand(0).sizes()[axis] == 1 ? 0 : 1;
        return positions(0, sizes, strides);
      case Op::Slice: {
        const int64_t axis = attribute(attr::kAxis);
        if (result_.count() == 0) return {};
        if (sizes[axis] > 1) strides[axis] *= attribute(attr::kStep);
        return positions(value(attr::kStart) * dense[axis], sizes, strides);
      }
      case Op::Strided: return region(sizes);
      default: return positions(0, {result_.count()}, {1});
    }
  }

  /// Where in operand 0 the indices point, which start at operand `first`.
  std::vector<int64_t> indexed_positions(size_t first) const {
    const Axes& axes = attribute(attr::kAxes);
    const Sizes dense = row_major_strides(operand(0).sizes());
    Sizes unindexed = dense;
    for (const int64_t axis : axes) unindexed[axis] = 0;
    std::vector<int64_t> places = positions(0, operand(first).sizes(), unindexed);
    for (int64_t i = 0; i < std::ssize(places); ++i) {
      for (size_t k = 0; k < axes.size(); ++k) {
        const int64_t size = operand(0).sizes()[axes[k]];
        const int64_t given = operand(first + k)[i].integer();
        const int64_t index = given < 0 && attribute(attr::kWrap) ? given + size : given;
        if (index < 0 || index >= size) fail(origin(), "index {} is out of range for size {}", given, size);
        places[i] += index * dense[axes[k]];
      }
    }
    return places;
  }

  void move() {
    if (node_.op == Op::Gather) return read(indexed_positions(1));
    if (node_.op == Op::Concat) return concatenate();
    result_ = operand(0);
    if (node_.op == Op::Overwrite) return write(operand(1), region(operand(1).sizes()));
    write(operand(1), indexed_positions(2), scatter_combiner(node_.op, node_.attributes));
  }

  void concatenate() {
    const int64_t axis = attribute(attr::kAxis);
    const Sizes strides = row_major_strides(result_.sizes());
    int64_t start = 0;
    for (const Array* part : operands_) {
      write(*part, positions(start * strides[axis], part->sizes(), strides));
      start += part->sizes()[axis];
    }
  }

  void reduce() {
    if (result_.count() == 0) return;  // its rows may be of any length
    const Array& x = operand(0);
    const Sizes strides = row_major_strides(x.sizes());
    Sizes row(strides.size(), 1);
    for (const int64_t axis : attribute(attr::kAxes)) row[axis] = x.sizes()[axis];
    const std::vector<int64_t> starts = positions(0, result_.sizes(), strides);
    const std::vector<int64_t> offsets = positions(0, row, strides);
    for (int64_t i = 0; i < result_.count(); ++i) result_.set(i, reduce_row(node_.op, x, starts[i], offsets));
  }

  void contract() {
    if (operand(0).count() == 0) return;
    if (is_floating_point(result_.dtype())) return multiply<double>(operand(0), operand(1), result_);
    multiply<uint64_t>(operand(0), operand(1), result_);
  }

  const Node& node_;
  std::span<const Array* const> operands_;
  std::span<const int64_t> symbols_;
  Array result_;
};

void require_inputs(const Graph& graph, std::span<const Array> inputs, std::span<const int64_t> symbols) {
  if (inputs.size() != graph.inputs().size()) {
    fail({"interpret"}, "the graph takes {} inputs, not {}", graph.inputs().size(), inputs.size());
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = graph.inputs()[i];
    const TensorType& type = graph.type(port.value);
    if (inputs[i].dtype() != type.dtype || inputs[i].sizes() != evaluate(type.shape, symbols)) {
      fail({"interpret"}, "input {} must be {}, not {}", port.name, type, inputs[i].type());
    }
  }
}

/// For each node, the last one that reads it, or the graph's size if a result does.
std::vector<NodeId> last_uses(const Graph& graph) {
  std::vector<NodeId> last(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (const Value operand : graph[id].operands) last[operand.node] = id;
  }
  for (const Value root : roots_of(graph)) last[root.node] = graph.size();
  return last;
}

}  // namespace

Array interpret(const Node& node, std::span<const Array* const> operands, std::span<const int64_t> symbols) {
  return NodeInterpreter(node, operands, symbols).run();
}

std::vector<Array> interpret(const Graph& graph, std::span<Array> inputs, std::span<const int64_t> symbols) {
  check_sizes(graph, symbols);
  require_inputs(graph, inputs, symbols);
  const Graph primitives = expand_composites(graph);
  const std::vector<NodeId> last_use = last_uses(primitives);

  std::vector<Array> values(primitives.size());
  for (size_t i = 0; i < inputs.size(); ++i) values[primitives.inputs()[i].value.node] = inputs[i];
  for (NodeId id = 0; id < primitives.size(); ++id) {
    const Node& node = primitives[id];
    if (node.op == Op::Input) continue;
    std::vector<const Array*> operands;
    for (const Value operand : node.operands) operands.push_back(&values[operand.node]);
    values[id] = interpret(node, operands, symbols);
    for (const Value operand : node.operands) {
      if (last_use[operand.node] == id) values[operand.node] = {};
    }
  }

  std::vector<Array> outputs;
  for (const Port& output : primitives.outputs) outputs.push_back(values[output.value.node]);
  for (const Update& update : primitives.updates) inputs[update.input] = values[update.value.node];
  return outputs;
}

}  // namespace hagane::ir
