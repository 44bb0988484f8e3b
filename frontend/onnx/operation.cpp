#include "frontend/onnx/operation.h"

#include <algorithm>
#include <numeric>

#include "frontend/onnx/scope.h"

namespace hagane::onnx {

using Kind = Attribute::Kind;

Operation::Operation(const Node& node, Scope& scope) : node_(node), scope_(scope) {
  for (const std::string& name : node.inputs) inputs_.push_back(name.empty() ? Tensor() : scope.value(name));
}

int64_t Operation::opset() const { return scope_.opset(); }

const Tensor& Operation::operator[](size_t index) const {
  if (!has_input(index)) fail("needs its input {}", index);
  return inputs_[index];
}

const Tensor& Operation::of_rank(size_t index, int64_t least, int64_t most) const {
  const Tensor& x = (*this)[index];
  if (x.dim() >= least && x.dim() <= most) return x;
  const std::string range = least == most ? "" : most == ir::kMaxRank ? " or more" : fmt::format(" to {}", most);
  fail("its input {} must have {}{} dimensions, but is {}", index, least, range, describe(x));
}

Tensor Operation::scalar(size_t index) const {
  const Tensor& x = (*this)[index];
  if (x.numel() != 1) fail("its input {} must be one element, not {}", index, describe(x));
  return x.dim() == 0 ? x : reshaped(x, {});
}

const Attribute* Operation::find(std::string_view name) const {
  const auto found = std::ranges::find(node_.attributes, name, &Attribute::name);
  if (found == node_.attributes.end()) return nullptr;
  return found->reference.empty() ? &*found : scope_.argument(found->reference);
}

const Attribute* Operation::find(std::string_view name, Kind kind, bool is_required) const {
  const Attribute* attribute = find(name);
  if (attribute == nullptr && is_required) fail("needs the attribute {}", name);
  if (attribute != nullptr && attribute->kind != kind) fail("the attribute {} is of the wrong type", name);
  return attribute;
}

int64_t Operation::integer(std::string_view name, std::optional<int64_t> absent) const {
  const Attribute* attribute = find(name, Kind::Integer, !absent);
  return attribute != nullptr ? attribute->integers.front() : *absent;
}

int64_t Operation::positive(std::string_view name, std::optional<int64_t> absent) const {
  const int64_t value = integer(name, absent);
  if (value < 1) fail("{} must be positive, not {}", name, value);
  return value;
}

double Operation::real(std::string_view name, std::optional<double> absent) const {
  const Attribute* attribute = find(name, Kind::Real, !absent);
  return attribute != nullptr ? attribute->reals.front() : static_cast<float>(*absent);
}

DType Operation::dtype(std::string_view name, std::optional<DType> absent) const {
  const ElementType type = absent ? integer(name, 0) : integer(name);
  const std::optional<DType> found = type == 0 ? absent : find_dtype(type);
  if (!found) fail("the type {} is not supported", element_type_name(type));
  return *found;
}

Axes Operation::integers(std::string_view name, const Axes& absent) const {
  const Attribute* attribute = find(name, Kind::Integers, false);
  return attribute != nullptr ? attribute->integers : absent;
}

std::string_view Operation::choice(std::string_view name, std::initializer_list<std::string_view> choices) const {
  const Attribute* attribute = find(name, Kind::Text, false);
  if (attribute == nullptr) return *choices.begin();
  const std::string& text = attribute->texts.front();
  if (std::ranges::count(choices, text) == 0) fail("the {} {} is not supported", name, quote(text));
  return text;
}

const Graph& Operation::graph(std::string_view name) const { return *find(name, Kind::Graph, true)->graph; }

int64_t Operation::axis(int64_t absent, int64_t rank) const { return to_axis(integer("axis", absent), rank); }

std::optional<Shape> Operation::list(std::string_view name, size_t index) const {
  if (has_input(index)) return known_sizes(inputs_[index]);
  const Attribute* attribute = find(name, Kind::Integers, false);
  if (attribute == nullptr) return std::nullopt;
  return Shape(attribute->integers.begin(), attribute->integers.end());
}

Tensors Operation::run(const Graph& graph, const Tensors& inputs) const {
  const UserScope outside;
  return scope_.run(graph, inputs);
}

int64_t Operation::unrolled_steps(const Expr& count, int64_t nodes_in_step) const {
  scope_.spend(std::min(guarded(count), kMostNodes + 1) * nodes_in_step);
  return guarded(count);
}

const Quantized* Operation::quantized(size_t index) const {
  return has_input(index) ? scope_.quantized(node_.inputs[index]) : nullptr;
}

void Operation::set_quantized(Quantized source) const { scope_.set_quantized(node_.outputs[0], std::move(source)); }

Importer::Importer(std::string_view op, Tensor (*one)(const Operation&), std::initializer_list<size_t> known_inputs)
    : op(op), one(one), known_inputs(known_inputs) {}

Importer::Importer(std::string_view op, Tensors (*several)(const Operation&),
                   std::initializer_list<size_t> known_inputs)
    : op(op), several(several), known_inputs(known_inputs) {}

const std::unordered_map<std::string_view, Importer>& importers() {
  static const auto kAll = [] {
    std::unordered_map<std::string_view, Importer> all;
    for (const auto list : {attention_ops, control_ops, indexing_ops, layer_ops, pointwise_ops, product_ops,
                            quantization_ops, recurrent_ops, reduction_ops, sampling_ops, shape_ops, window_ops}) {
      for (const Importer& importer : list()) all.emplace(importer.op, importer);
    }
    return all;
  }();
  return kAll;
}

const Importer* find_importer(std::string_view op) {
  const auto found = importers().find(op);
  return found != importers().end() ? &found->second : nullptr;
}

int64_t to_axis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) fail("there is no axis {} among {}", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

Axes to_axis_list(const Shape& axes, int64_t rank) {
  if (rank > ir::kMaxRank) fail("a tensor has at most {} dimensions, not {}", ir::kMaxRank, rank);
  Axes list;
  for (const Expr& given : axes) {
    const int64_t axis = to_axis(guarded(given), rank);
    if (std::ranges::count(list, axis) > 0) fail("axis {} is named more than once", axis);
    list.push_back(axis);
  }
  return list;
}

Expr size_of(const Tensor& x, int64_t axis) { return to_expr(x.size(axis)); }

Tensor filled(const ir::Literal& value, const Shape& shape) {
  return record(Op::Constant, {}, {attr::kShape(to_shape(to_sizes(shape))), attr::kValue(value)});
}

Tensor concatenated(const Tensors& parts, int64_t axis) { return parts.size() == 1 ? parts[0] : cat(parts, axis); }

Tensor with_shape(const Tensor& x, Shape shape) {
  const Expr count = ir::element_count(shape_of(x));
  const Shape given = shape;
  const auto unknown = std::ranges::find_if(shape, [](const Expr& size) { return !size_le(0, size); });
  if (unknown != shape.end() && same_size(*unknown, -1)) {
    *unknown = 1;
    const Expr others = ir::element_count(to_shape(to_sizes(shape)));
    if (same_size(others, 0)) fail("the -1 in the shape {} could be any size", describe(given));
    const std::optional<Expr> exact = ir::divide_exactly(count, others);
    *unknown = exact ? *exact : ir::floor_div(count, others);
  }
  shape = to_shape(to_sizes(shape));
  if (!same_size(ir::element_count(shape), count)) fail("the shape {} does not suit {}", describe(given), describe(x));
  return reshaped(x, shape);
}

Tensor with_axis(const Tensor& x, int64_t axis) {
  Shape shape = shape_of(x);
  shape.insert(shape.begin() + to_axis(axis, x.dim() + 1), 1);
  return reshaped(x, shape);
}

Tensor with_axis_at(const Tensor& x, int64_t from, int64_t to) {
  Axes order(x.dim());
  std::iota(order.begin(), order.end(), 0);
  const int64_t axis = to_axis(from, x.dim());
  order.erase(order.begin() + axis);
  order.insert(order.begin() + to_axis(to, x.dim()), axis);
  return permuted(x, order);
}

Tensor part_of(const Tensor& x, int64_t axis, const Expr& start, const Expr& size) {
  if (!size_le(0, start) || !size_le(0, size) || !size_le(start + size, size_of(x, axis))) {
    fail("{} elements from {} on are out of range for axis {} of {}", size_hint(size), size_hint(start), axis,
         describe(x));
  }
  return sliced(x, to_axis(axis, x.dim()), start, size);
}

Tensor element_of(const Tensor& x, int64_t axis, const Expr& index) {
  Shape shape = shape_of(x);
  shape.erase(shape.begin() + to_axis(axis, x.dim()));
  return reshaped(part_of(x, axis, index, 1), shape);
}

Tensor along_axis(const Tensor& vector, int64_t axis, int64_t rank) {
  Shape shape(rank, 1);
  shape[to_axis(axis, rank)] = ir::element_count(shape_of(vector));
  return reshaped(vector, shape);
}

Tensor repeated(const Tensor& x, int64_t axis, const Expr& count) {
  if (count == 1) return x;
  Shape split = shape_of(x);
  Shape merged = split;
  split.insert(split.begin() + axis + 1, count);
  merged[axis] *= count;
  return reshaped(broadcast_to(with_axis(x, axis + 1), split), merged);
}

Tensor padded(const Tensor& x, int64_t axis, const Expr& before, const Expr& after, const Tensor& fill) {
  const auto margin = [&](const Expr& amount) {
    Shape shape = shape_of(x);
    shape[axis] = amount;
    return broadcast_to(cast(fill, x.dtype()), shape);
  };
  const Expr size = size_of(x, axis);
  const Expr first = size_le(0, before) ? 0 : -before;
  const Expr last = size_le(0, after) ? size : size + after;
  if (!size_le(0, size + before + after)) fail("the pads cut off more than axis {} of {} has", axis, describe(x));
  if (!size_le(first, last)) return margin(size + before + after);
  Tensors parts = {first == 0 && last == size ? x : sliced(x, axis, first, last - first)};
  if (first == 0 && before != 0) parts.insert(parts.begin(), margin(before));
  if (last == size && after != 0) parts.push_back(margin(after));
  return concatenated(parts, axis);
}

Tensor taken(const Tensor& x, int64_t axis, const Tensor& indices) {
  if (indices.dtype() != DType::Int32 && indices.dtype() != DType::Int64)
    fail("indices must be i32 or i64, not {}", describe(indices));
  Tensors at(axis + 1);
  at[axis] = indices;
  return index(x, at);
}

Tensor reduced(Op op, const Tensor& x, const Axes& axes) {
  return axes.empty() ? x : record(op, {x}, {attr::kAxes(axes)});
}

// The 1 of each greatest element is summed apart from the rest.
Tensor log_probabilities(const Tensor& x, int64_t axis) {
  const Tensor shifted = widen(x) - reduced(Op::Amax, widen(x), {axis}).detach();
  const Tensor ones = cast(shifted == 0, shifted.dtype());
  const Tensor excess = reduced(Op::Sum, exp(shifted) - ones, {axis}) + (reduced(Op::Sum, ones, {axis}) - 1);
  return cast(shifted - log1p(excess), x.dtype());
}

}  // namespace hagane::onnx
