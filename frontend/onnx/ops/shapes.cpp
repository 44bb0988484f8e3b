// Ops that make tensors from sizes, or rearrange elements.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "frontend/onnx/constants.h"
#include "frontend/onnx/operation.h"
#include "ir/term.h"

namespace hagane::onnx {
namespace {

/// Slices reach to the ends with bounds like this, which no size can have.
constexpr int64_t kEndless = int64_t{1} << 62;

Tensor vector_of(const Tensors& scalars, DType dtype) {
  return scalars.empty() ? filled({dtype, 0}, {0}) : stack(scalars);
}

Tensor constant(const Operation& op) {
  if (const Attribute* value = op.find("value"); value != nullptr && value->constant)
    return tensor_of(*value->constant);
  if (op.find("value_int") != nullptr) return filled({DType::Int64, op.integer("value_int")});
  if (op.find("value_float") != nullptr) return filled({DType::Float32, op.real("value_float")});
  const Attribute* integers = op.find("value_ints");
  const Attribute* list = integers != nullptr ? integers : op.find("value_floats");
  if (list == nullptr) fail("strings and sparse tensors are not supported");
  const DType dtype = integers != nullptr ? DType::Int64 : DType::Float32;
  op.unrolled_steps(std::ssize(list->integers) + std::ssize(list->reals), 1);
  Tensors elements;
  for (const int64_t element : list->integers) elements.push_back(filled({dtype, element}));
  for (const double element : list->reals) elements.push_back(filled({dtype, element}));
  return vector_of(elements, dtype);
}

Tensor constant_of_shape(const Operation& op) {
  const Shape shape = to_shape(to_sizes(known_sizes(op[0])));
  if (op.find("value") == nullptr) return filled({DType::Float32, 0}, shape);
  const Tensor value = constant(op);
  if (const auto known = uniform_value(value)) return filled(*known, shape);
  return broadcast_to(with_shape(value, {}), shape);
}

Tensor shape_as_tensor(const Operation& op) {
  const Shape shape = shape_of(op[0]);
  const int64_t rank = std::ssize(shape);
  const auto bound = [&](int64_t axis) { return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank); };
  Tensors sizes;
  for (int64_t axis = bound(op.integer("start", 0)); axis < bound(op.integer("end", rank)); ++axis)
    sizes.push_back(number(shape[axis]));
  return vector_of(sizes, DType::Int64);
}

Tensor range(const Operation& op) {
  const DType dtype = op[0].dtype();
  Expr count;
  if (is_floating_point(dtype)) {
    const auto real = [&](size_t i) { return known_reals(op.scalar(i))[0]; };
    const double steps = std::ceil((real(1) - real(0)) / real(2));
    if (!(steps < kEndless)) fail("cannot count from {} to {} in steps of {}", real(0), real(1), real(2));
    count = static_cast<int64_t>(std::max(steps, 0.0));
  } else {
    const Expr distance = known_sizes(op.scalar(1))[0] - known_sizes(op.scalar(0))[0];
    const Expr step = known_integers(op.scalar(2))[0];
    if (step == 0) fail("the step cannot be 0");
    count = step.constant() > 0 ? ir::ceil_div(distance, step) : ir::ceil_div(-distance, -step);
    if (!size_le(0, count)) count = 0;
  }
  return cast(cast(iota({count}, 0), ir::compute_dtype(dtype)) * widen(op.scalar(2)) + widen(op.scalar(0)), dtype);
}

Tensor eye_like(const Operation& op) {
  const Shape shape = shape_of(op.of_rank(0, 2));
  return cast(iota(shape, 1) - iota(shape, 0) == op.integer("k", 0), op.dtype("dtype", op[0].dtype()));
}

/// a - b cos(t) + c cos(2 t)
Tensor cosine_window(const Operation& op, double a, double b, double c) {
  const Expr size = known_sizes(op.scalar(0))[0];
  const Tensor period = number(op.flag("periodic", true) ? size : size - 1, DType::Float64);
  const Tensor angle = cast(iota({size}, 0), DType::Float64) * (2 * std::numbers::pi) / period;
  return cast(a - b * cos(angle) + c * cos(2 * angle), op.dtype("output_datatype", DType::Float32));
}

Tensor hamming_window(const Operation& op) {
  if (op.opset() < 29) return cosine_window(op, 25.0 / 46, 21.0 / 46, 0);
  return cosine_window(op, op.real("alpha", 0.54), op.real("beta", 0.46), 0);
}

Tensor reshape(const Operation& op) {
  const Shape old = shape_of(op[0]);
  Shape shape = known_sizes(op[1]);
  for (size_t axis = 0; axis < shape.size() && !op.flag("allowzero"); ++axis) {
    const bool stays = axis < old.size() && shape[axis] == old[axis];
    if (!stays && same_size(shape[axis], 0)) shape[axis] = size_of(op[0], static_cast<int64_t>(axis));
  }
  return with_shape(op[0], shape);
}

Tensor flatten(const Operation& op) {
  const int64_t rank = op[0].dim();
  const int64_t axis = op.integer("axis", 1) == rank ? rank : op.axis(1, rank);
  const Shape shape = shape_of(op[0]);
  return reshaped(op[0], {ir::element_count(subshape(shape, 0, axis)), ir::element_count(subshape(shape, axis, rank))});
}

Tensor squeeze(const Operation& op) {
  const Axes axes = to_axis_list(op.list("axes", 1).value_or(Shape()), op[0].dim());
  Shape kept;
  for (int64_t axis = 0; axis < op[0].dim(); ++axis) {
    const Expr size = size_of(op[0], axis);
    if (axes.empty() ? !same_size(size, 1) : std::ranges::count(axes, axis) == 0) kept.push_back(size);
  }
  return with_shape(op[0], kept);
}

Tensor unsqueeze(const Operation& op) {
  const Shape given = op.list("axes", 1).value_or(Shape());
  Axes axes = to_axis_list(given, op[0].dim() + std::ssize(given));
  std::ranges::sort(axes);
  Shape shape = shape_of(op[0]);
  for (const int64_t axis : axes) shape.insert(shape.begin() + axis, 1);
  return reshaped(op[0], shape);
}

Tensor transpose(const Operation& op) {
  Axes reversed = ir::axis_range(0, op[0].dim());
  std::ranges::reverse(reversed);
  return permuted(op[0], op.integers("perm", reversed));
}

Tensor expand(const Operation& op) {
  const Shape wanted = to_shape(to_sizes(known_sizes(op[1])));
  const std::optional<Shape> shape = broadcast_shapes(shape_of(op[0]), wanted);
  if (!shape) fail("cannot broadcast {} with the shape {}", describe(op[0]), describe(wanted));
  return broadcast_to(op[0], *shape);
}

Tensors split(const Operation& op) {
  const int64_t axis = op.axis(0, op[0].dim());
  const Expr total = size_of(op[0], axis);
  const auto count = static_cast<int64_t>(op.output_count());
  Shape sizes = op.list("split", 1).value_or(Shape());
  if (sizes.empty()) {
    sizes.assign(count, ir::ceil_div(total, count));
    sizes.back() = total - sizes.back() * (count - 1);
  }
  Tensors parts;
  Expr start = 0;
  for (const Expr& size : sizes) {
    parts.push_back(part_of(op[0], axis, start, size));
    start += size;
  }
  if (std::ssize(parts) != count || !same_size(start, total))
    fail("cannot split axis {} of {} into {} parts of {}", axis, describe(op[0]), count, describe(sizes));
  return parts;
}

/// A bound of a slice, in [low, high]. Guards, unlike min and max, leave sizes that later ops can match.
Expr slice_bound(const Expr& given, const Expr& size, const Expr& low, const Expr& high) {
  if (given.is_constant() && given.constant() >= kEndless) return high;
  if (given.is_constant() && given.constant() <= -kEndless) return low;
  const Expr position = size_le(0, given) ? given : given + size;
  return !size_le(position, high) ? high : size_le(low, position) ? position : low;
}

Tensor slice(const Operation& op) {
  const Shape starts = op.list("starts", 1).value_or(Shape());
  const Shape ends = op.list("ends", 2).value_or(Shape());
  const Axes leading = ir::axis_range(0, std::ssize(starts));
  const Axes axes = to_axis_list(op.list("axes", 3).value_or(Shape(leading.begin(), leading.end())), op[0].dim());
  const Axes steps = op.has_input(4) ? known_integers(op[4]) : Axes(starts.size(), 1);
  if (ends.size() != starts.size() || axes.size() != starts.size() || steps.size() != starts.size())
    fail("its starts, ends, axes and steps differ in number");
  Tensor x = op[0];
  for (size_t i = 0; i < axes.size(); ++i) {
    const Expr size = size_of(x, axes[i]);
    const int64_t step = std::clamp(steps[i], -kEndless, kEndless);
    if (step == 0) fail("a step cannot be 0");
    const Expr high = step > 0 ? size : size - 1;
    if (step < 0 && same_size(size, 0)) continue;
    const Expr first = slice_bound(starts[i], size, 0, high);
    const Expr last = slice_bound(ends[i], size, step > 0 ? 0 : -1, high);
    const Expr distance = step > 0 ? last - first : first - last;
    const Expr count = size_le(0, distance) ? ir::ceil_div(distance, std::abs(step)) : 0;
    x = sliced(x, axes[i], first, count, count == 1 || count == 0 ? 1 : step);
  }
  return x;
}

/// Repeats the edge, the whole or its mirror image, as far as is needed.
Tensor continued(const Tensor& x, int64_t axis, const Expr& before, const Expr& after, std::string_view mode) {
  const Expr size = size_of(x, axis);
  if (!size_le(1, size)) fail("axis {} of {} is empty, and has nothing to pad with", axis, describe(x));
  const Tensor position = iota({size + before + after}, 0) - number(before);
  if (mode == "edge") return taken(x, axis, clamp(position, 0, to_size(size - 1)));
  if (mode == "wrap") return taken(x, axis, position % number(size));
  const Tensor period = number(ir::max(2 * size - 2, 1));
  return taken(x, axis, minimum(position % period, period - position % period));
}

Axes axes_or_all(const std::optional<Shape>& given, int64_t rank) {
  return given ? to_axis_list(*given, rank) : ir::axis_range(0, rank);
}

Tensor pad_axes(const Operation& op) {
  const std::string_view mode = op.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const Shape pads = op.list("pads", 1).value_or(Shape());
  const Axes axes = axes_or_all(op.list("axes", 3), op[0].dim());
  if (pads.size() != 2 * axes.size()) fail("needs {} pads, not {}", 2 * axes.size(), pads.size());
  const Tensor fill = op.has_input(2) ? op.scalar(2) : scalar_tensor(op.real("value", 0), op[0].dtype());
  Tensor x = op[0];
  for (size_t i = 0; i < axes.size(); ++i) {
    const Expr& before = pads[i];
    const Expr& after = pads[axes.size() + i];
    if (mode == "constant" || (size_le(before, 0) && size_le(after, 0))) {
      x = padded(x, axes[i], before, after, fill);
    } else {
      x = padded(x, axes[i], ir::min(before, 0), ir::min(after, 0), fill);
      x = continued(x, axes[i], ir::max(before, 0), ir::max(after, 0), mode);
    }
  }
  return x;
}

Tensor center_crop_pad(const Operation& op) {
  const Shape sizes = known_sizes(op[1]);
  const Axes axes = axes_or_all(op.list("axes", 2), op[0].dim());
  if (sizes.size() != axes.size()) fail("needs {} sizes, not {}", axes.size(), sizes.size());
  Tensor x = op[0];
  for (size_t i = 0; i < axes.size(); ++i) {
    const Expr growth = sizes[i] - size_of(x, axes[i]);
    const Expr before = to_expr(to_size(growth) / 2);
    x = padded(x, axes[i], before, growth - before, filled({x.dtype(), 0}));
  }
  return x;
}

Tensor depth_to_space(const Operation& op) {
  const Shape in = shape_of(op.of_rank(0, 4));
  const Expr block = op.positive("blocksize");
  const Expr channels = ir::floor_div(in[1], block * block);
  const Tensor blocks =
      op.choice("mode", {"DCR", "CRD"}) == "DCR"
          ? permuted(with_shape(op[0], {in[0], block, block, channels, in[2], in[3]}), {0, 3, 4, 1, 5, 2})
          : permuted(with_shape(op[0], {in[0], channels, block, block, in[2], in[3]}), {0, 1, 4, 2, 5, 3});
  return reshaped(blocks, {in[0], channels, in[2] * block, in[3] * block});
}

Tensor space_to_depth(const Operation& op) {
  const Shape in = shape_of(op.of_rank(0, 4));
  const Expr block = op.positive("blocksize");
  const Expr rows = ir::floor_div(in[2], block);
  const Expr columns = ir::floor_div(in[3], block);
  const Axes order = op.choice("mode", {"DCR", "CRD"}) == "DCR" ? Axes{0, 3, 5, 1, 2, 4} : Axes{0, 1, 3, 5, 2, 4};
  return reshaped(permuted(with_shape(op[0], {in[0], in[1], rows, block, columns, block}), order),
                  {in[0], in[1] * block * block, rows, columns});
}

Tensor triangle(const Operation& op) {
  const Tensor& x = op.of_rank(0, 2, ir::kMaxRank);
  const Shape matrix = subshape(shape_of(x), -2, x.dim());
  const Tensor above = iota(matrix, 1) - iota(matrix, 0) - (op.has_input(1) ? op.scalar(1) : number(0));
  return where(op.flag("upper", true) ? above >= 0 : above <= 0, x, filled({x.dtype(), 0}));
}

}  // namespace

Importers shape_ops() {
  return {
      {"BlackmanWindow", [](const Operation& op) { return cosine_window(op, 0.42, 0.5, 0.08); }, {0}},
      {"CenterCropPad", center_crop_pad, {1}},
      {"Concat", [](const Operation& op) { return cat(op.inputs(), op.integer("axis")); }},
      {"Constant", constant},
      {"ConstantOfShape", constant_of_shape, {0}},
      {"DepthToSpace", depth_to_space},
      {"Expand", expand, {1}},
      {"EyeLike", eye_like},
      {"Flatten", flatten},
      {"HammingWindow", hamming_window, {0}},
      {"HannWindow", [](const Operation& op) { return cosine_window(op, 0.5, 0.5, 0); }, {0}},
      {"Pad", pad_axes, {1, 3}},
      {"Range", range, {0, 1, 2}},
      {"Reshape", reshape, {1}},
      {"Shape", shape_as_tensor},
      {"Size", [](const Operation& op) { return number(ir::element_count(shape_of(op[0]))); }},
      {"Slice", slice, {1, 2, 3, 4}},
      {"SpaceToDepth", space_to_depth},
      {"Split", split, {1}},
      {"Squeeze", squeeze, {1}},
      {"Tile", [](const Operation& op) { return repeat(op[0], to_sizes(known_sizes(op[1]))); }, {1}},
      {"Transpose", transpose},
      {"Trilu", triangle},
      {"Unsqueeze", unsqueeze, {1}},
  };
}

}  // namespace hagane::onnx
