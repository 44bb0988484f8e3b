// Convolution and pooling. Hagane's ops pad both sides of an axis alike, so any other padding is spelled out.

#include <algorithm>

#include "frontend/onnx/ops/quantized.h"
#include "ir/term.h"

namespace hagane::onnx {
namespace {

/// A setting of each spatial axis, or two. They are small enough for arithmetic on them not to overflow.
Axes setting(const Operation& op, std::string_view name, const Axes& absent, int64_t least) {
  const Axes values = op.integers(name, absent);
  if (values.size() != absent.size() || std::ranges::min(values) < least || std::ranges::max(values) >= 1 << 30)
    fail("{} cannot be {} for {}", name, ir::to_string(values), describe(op[0]));
  return values;
}

struct Windows {
  int64_t rank;
  Axes taps, strides, dilations, before, after;
  std::string_view auto_pad;

  /// Without a `weight`, the node has to give the kernel's shape.
  Windows(const Operation& op, const Tensor& weight)
      : rank(op.of_rank(0, 3, 5).dim() - 2),
        strides(setting(op, "strides", Axes(rank, 1), 1)),
        dilations(setting(op, "dilations", Axes(rank, 1), 1)),
        auto_pad(op.choice("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", ""})) {
    if (weight.defined()) {
      if (weight.dim() != rank + 2) fail("the weight {} does not suit {}", describe(weight), describe(op[0]));
      taps = to_sizes(subshape(shape_of(weight), 2, rank + 2)).vec();
    } else {
      taps = setting(op, "kernel_shape", Axes(rank, 0), 1);
    }
    const Axes pads = auto_pad == "VALID" ? Axes(2 * rank, 0) : setting(op, "pads", Axes(2 * rank, 0), 0);
    before.assign(pads.begin(), pads.begin() + rank);
    after.assign(pads.begin() + rank, pads.end());
    for (int64_t axis = 0; axis < rank && is_same(); ++axis) {
      const Expr size = size_of(op[0], 2 + axis);
      share_padding(axis, (ir::ceil_div(size, strides[axis]) - 1) * strides[axis] + span(axis) - size);
    }
  }

  bool is_same() const { return auto_pad.starts_with("SAME"); }
  Expr span(int64_t axis) const { return Expr(taps[axis] - 1) * dilations[axis] + 1; }

  void share_padding(int64_t axis, const Expr& needed) {
    const int64_t total = std::max<int64_t>(guarded(needed), 0);
    before[axis] = auto_pad == "SAME_UPPER" ? total / 2 : total - total / 2;
    after[axis] = total - before[axis];
  }

  /// `x` with that much of `fill` around each spatial axis. The channels stay last in memory.
  Tensor bordered(const Tensor& x, const Shape& front, const Shape& back, const Tensor& fill) const {
    const auto is_zero = [](const Expr& amount) { return amount == 0; };
    if (std::ranges::all_of(front, is_zero) && std::ranges::all_of(back, is_zero)) return x;
    Tensor image = with_axis_at(x, 1, -1);
    for (int64_t axis = 0; axis < rank; ++axis) image = padded(image, 1 + axis, front[axis], back[axis], fill);
    return with_axis_at(image, -1, 1);
  }
};

Shape as_shape(const Axes& values) { return {values.begin(), values.end()}; }

Tensor record_windows(Op op, const Tensors& operands, std::vector<ir::Attribute> settings) {
  if (operands.size() > 1) {
    guarded(size_of(operands[0], 1));
    std::ranges::for_each(shape_of(operands[1]), guarded);
  }
  const Tensor y = record(op, operands, ir::Attributes(std::move(settings)));
  guard_spatial_emptiness(operands[0]);
  guard_spatial_emptiness(y);
  return y;
}

/// Pads with `fill`, which is zero if it is undefined, and computes in the weight's dtype.
Tensor convolve(const Operation& op, Tensor x, const Tensor& weight, const Tensor& bias, const Tensor& fill = {}) {
  const Windows windows(op, weight);
  Axes padding = windows.before;
  if (fill.defined() || windows.before != windows.after) {
    x = windows.bordered(x, as_shape(windows.before), as_shape(windows.after),
                         fill.defined() ? fill : filled({x.dtype(), 0}));
    std::ranges::fill(padding, 0);
  }
  Tensors operands = {fill.defined() ? cast(x, weight.dtype()) : x, weight};
  if (bias.defined()) operands.push_back(bias);
  return record_windows(Op::Convolution, operands,
                        {attr::kDilation(windows.dilations), attr::kGroups(op.positive("group", 1)),
                         attr::kPadding(padding), attr::kStride(windows.strides)});
}

Tensor integer_convolution(const Operation& op, const Quantized& x, const Quantized& weight) {
  if (!is_bytes_along(&x, {})) fail("the input must be 8-bit integers with one scale and one zero point");
  return IntegerProduct{
      [&](const Tensor& bytes, const Tensor& zero_point, const Tensor& w) {
        return convolve(op, bytes, w, {}, zero_point);
      },
      [](const Tensor& w) { return along_axis(reduced(Op::Sum, w, ir::axis_range(1, w.dim())), 1, w.dim()); }}
      .sums(x, weight);
}

Tensor per_channel(const Tensor& values, const Tensor& y) { return along_axis(values, 1, y.dim()); }

Tensor dequantized(const Tensor& sums, const Quantized& x, const Quantized& weight) {
  return cast(sums, DType::Float32) * per_channel(widen(x.scale) * widen(weight.scale), sums);
}

Tensor convolution(const Operation& op) {
  const Quantized* x = op.quantized(0);
  const Quantized* weight = op.quantized(1);
  if (!is_bytes_along(x, {}) || !is_bytes_along(weight, 0)) return convolve(op, op[0], op[1], op.optional(2));
  const Tensor y = dequantized(integer_convolution(op, *x, *weight), *x, *weight);
  return op.has_input(2) ? y + per_channel(op[2], y) : y;
}

Tensor convolution_of_integers(const Operation& op) {
  return integer_convolution(op, with_parameters(op[0], {}, op.optional(2), 1),
                             with_parameters(op.of_rank(1, 3, 5), {}, op.optional(3), 0));
}

Tensor quantized_convolution(const Operation& op) {
  const Quantized x = with_parameters(op[0], op[1], op[2], 1);
  const Quantized weight = with_parameters(op.of_rank(3, 3, 5), op[4], op[5], 0);
  Tensor sums = integer_convolution(op, x, weight);
  if (op.has_input(8)) sums = sums + per_channel(op[8], sums);
  return quantize(dequantized(sums, x, weight), op.scalar(6), op.scalar(7));
}

Tensor transposed_convolution(const Operation& op) {
  Windows windows(op, op[1]);
  const Axes extra = setting(op, "output_padding", Axes(windows.rank, 0), 0);
  const Axes wanted = op.integers("output_shape");
  if (!wanted.empty() && std::ssize(wanted) < windows.rank) fail("output_shape has too few sizes");
  Shape sizes;
  for (int64_t axis = 0; axis < windows.rank; ++axis) {
    const Expr size = size_of(op[0], 2 + axis);
    const Expr reach = (size - 1) * windows.strides[axis] + windows.span(axis) + extra[axis];
    if (wanted.empty() && !windows.is_same()) {
      sizes.push_back(reach - windows.before[axis] - windows.after[axis]);
    } else {
      sizes.push_back(wanted.empty() ? size * windows.strides[axis] : wanted.end()[axis - windows.rank]);
      windows.share_padding(axis, reach - sizes.back());
    }
  }
  Tensors operands = {op[0], op[1]};
  if (op.has_input(2)) operands.push_back(op[2]);
  return record_windows(Op::ConvolutionTranspose, operands,
                        {attr::kDilation(windows.dilations), attr::kGroups(op.positive("group", 1)),
                         attr::kPadding(windows.before), attr::kShape(sizes), attr::kStride(windows.strides)});
}

Tensors causal_convolution(const Operation& op) {
  const Shape shape = shape_of(op.of_rank(0, 3));
  const int64_t dilation = op.positive("dilation", 1);
  const Expr history = (size_of(op.of_rank(1, 3), 2) - 1) * dilation;
  const Tensor past = op.has_input(3) ? op[3] : filled({op[0].dtype(), 0}, {shape[0], shape[1], history});
  const Tensor samples = cat({past, op[0]}, 2);
  const Tensor state = part_of(samples, 2, shape[2], history);
  if (same_size(shape[2], 0)) return {op[0], state};
  Tensors operands = {samples, op[1]};
  if (op.has_input(2)) operands.push_back(op[2]);
  const Tensor y = record_windows(
      Op::Convolution, operands,
      {attr::kDilation({dilation}), attr::kGroups(guarded(shape[1])), attr::kPadding({0}), attr::kStride({1})});
  return {op.choice("activation", {"none", "silu", "swish"}) == "none" ? y : silu(y), state};
}

class Pool : Windows {
 public:
  explicit Pool(const Operation& op) : Windows(op, {}), op_(op), rounds_up_(op.flag("ceil_mode")) {}

  Tensors maxima() const {
    const Tensor& x = op_[0];
    const std::optional<bool> ceil_mode = native_ceil_mode(false);
    const Tensor source = ceil_mode ? x : covering(x, filled(ir::Literal::lowest(x.dtype())));
    const Tensors results =
        record_all(Op::MaxPool, {source},
                   {attr::kCeilMode(ceil_mode.value_or(false)), attr::kDilation(dilations),
                    attr::kPadding(ceil_mode ? before : Axes(rank, 0)), attr::kStride(strides), attr::kWindow(taps)});
    guard_spatial_emptiness(x);
    guard_spatial_emptiness(results[0]);
    if (!op_.wants(1)) return {results[0]};

    // ONNX counts within the whole of the input, and may do so column by column.
    const Shape shape = shape_of(x);
    Tensor index = iota(shape_of(results[0]), 0) * number(shape[1]) + iota(shape_of(results[0]), 1);
    for (int64_t i = 0; i < rank; ++i) {
      const int64_t axis = op_.flag("storage_order") ? rank + 1 - i : 2 + i;
      const Tensor step = number(ir::row_major_strides(shape_of(source))[axis]);
      const Tensor position = floor_divide(results[1], step) % source.size(axis) - (ceil_mode ? 0 : before[axis - 2]);
      index = index * number(shape[axis]) + position;
    }
    return {results[0], index};
  }

  Tensor means() const {
    const Tensor& x = op_[0];
    const bool counts_padding = op_.flag("count_include_pad");
    const std::optional<bool> ceil_mode = native_ceil_mode(counts_padding);
    if (ceil_mode && std::ranges::max(dilations) == 1) {
      return record_windows(Op::AvgPool, {x},
                            {attr::kCeilMode(*ceil_mode), attr::kCountIncludePad(counts_padding), attr::kDivisor(0),
                             attr::kPadding(before), attr::kStride(strides), attr::kWindow(taps)});
    }
    const DType dtype = ir::compute_dtype(x.dtype());
    const Tensor zero = filled({dtype, 0});
    const Tensor totals = sums(covering(widen(x), zero));
    // PyTorch and ONNX Runtime do not count what `ceil_mode` adds. ONNX's own test, of dilated windows, does.
    if (counts_padding && std::ranges::max(dilations) > 1)
      return cast(totals / number(ir::element_count(as_shape(taps))), x.dtype());
    const Tensor ones = filled({dtype, 1}, joined({1, 1}, subshape(shape_of(x), 2, x.dim())));
    const Tensor counted = bordered(ones, as_shape(before), as_shape(after), filled({dtype, counts_padding ? 1 : 0}));
    Shape beyond = overhang();
    for (int64_t axis = 0; axis < rank; ++axis) beyond[axis] = beyond[axis] - after[axis];
    return cast(totals / sums(bordered(counted, Shape(rank, 0), beyond, zero)), x.dtype());
  }

  Tensor norms() const {
    const int64_t p = op_.positive("p", 2);
    const Tensor powers = pow(abs(widen(op_[0])), p);
    return cast(pow(sums(covering(powers, filled({powers.dtype(), 0}))), 1.0 / static_cast<double>(p)), op_[0].dtype());
  }

 private:
  /// A last window that would start in the padding is left out.
  Expr count(int64_t axis, int64_t back, bool rounds_up) const {
    const Expr reach = size_of(op_[0], 2 + axis) + before[axis];
    const Expr room = reach + back - span(axis);
    const Expr last = rounds_up ? ir::ceil_div(room, strides[axis]) : ir::floor_div(room, strides[axis]);
    return rounds_up && size_le(reach, last * strides[axis]) ? last : last + 1;
  }

  Expr count(int64_t axis) const {
    const Expr windows = count(axis, after[axis], rounds_up_);
    if (!size_le(1, windows)) fail("the windows are larger than {}", describe(op_[0]));
    return windows;
  }

  /// The mode in which Hagane's pooling has these very windows, if there is one.
  std::optional<bool> native_ceil_mode(bool needs_same_padding) const {
    const auto on_all_axes = [&](const auto& holds) { return std::ranges::all_of(ir::axis_range(0, rank), holds); };
    if (!on_all_axes([&](int64_t axis) { return 2 * before[axis] <= span(axis).constant(); })) return std::nullopt;
    if (before == after) return rounds_up_;
    for (const bool rounds_up : {false, true}) {
      const auto agrees = [&](int64_t axis) { return same_size(count(axis, before[axis], rounds_up), count(axis)); };
      if (!needs_same_padding && on_all_axes(agrees)) return rounds_up;
    }
    return std::nullopt;
  }

  /// How far the last window reaches past the input's end.
  Shape overhang() const {
    Shape amounts;
    for (int64_t axis = 0; axis < rank; ++axis)
      amounts.push_back((count(axis) - 1) * strides[axis] + span(axis) - before[axis] - size_of(op_[0], 2 + axis));
    return amounts;
  }

  /// Just the elements under the windows.
  Tensor covering(const Tensor& x, const Tensor& fill) const { return bordered(x, as_shape(before), overhang(), fill); }

  Tensor sums(Tensor covered) const {
    for (int64_t axis = 0; axis < rank; ++axis) {
      Shape shape = shape_of(covered);
      Shape steps = ir::row_major_strides(shape);
      shape[2 + axis] = count(axis);
      shape.push_back(taps[axis]);
      steps.push_back(steps[2 + axis] * dilations[axis]);
      steps[2 + axis] *= strides[axis];
      covered = sum(record(Op::Strided, {covered}, {attr::kOffset(0), attr::kShape(shape), attr::kStrides(steps)}), -1);
    }
    return covered;
  }

  const Operation& op_;
  bool rounds_up_;
};

}  // namespace

Importers window_ops() {
  return {
      {"AveragePool", [](const Operation& op) { return Pool(op).means(); }},
      {"CausalConvWithState", causal_convolution},
      {"Conv", convolution},
      {"ConvInteger", convolution_of_integers},
      {"ConvTranspose", transposed_convolution},
      {"LpPool", [](const Operation& op) { return Pool(op).norms(); }},
      {"MaxPool", [](const Operation& op) { return Pool(op).maxima(); }},
      {"QLinearConv", quantized_convolution},
  };
}

}  // namespace hagane::onnx
