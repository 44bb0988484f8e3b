// Ops that read an image between its elements.

#include <algorithm>
#include <cmath>

#include "frontend/onnx/operation.h"
#include "ir/term.h"

namespace hagane::onnx {
namespace {

Tensor linear_weight(const Tensor& distance) { return clamp_min(1 - abs(distance), 0); }

Tensor cubic_weight(const Tensor& distance, double slope) {
  const Tensor t = abs(distance);
  const Tensor near = ((slope + 2) * t - (slope + 3)) * t * t + 1;
  return where(t <= 1, near, where(t < 2, (((t - 5) * t + 8) * t - 4) * slope, 0));
}

Tensor inside(const Tensor& position, const Expr& size) {
  return clamp(cast(position, DType::Int64), 0, to_size(size - 1));
}

/// Resize or Upsample along one axis.
struct Resampling {
  const Operation& op;
  int64_t axis;
  Expr old_size;
  Expr size = 0;
  double scale = 0;  // 0 for the ratio of the sizes
  double start = 0;  // of the region of interest
  double end = 1;

  std::string_view mode = op.choice("mode", {"nearest", "linear", "cubic"});
  std::string_view transformation =
      op.opset() < 11 ? "asymmetric"
                      : op.choice("coordinate_transformation_mode",
                                  {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                   "asymmetric", "tf_crop_and_resize", "tf_half_pixel_for_nn"});

  std::string_view rounding() const {
    if (op.opset() < 11) return scale < 1 ? "ceil" : "floor";
    return op.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  }

  /// Where among the old elements each new one lies.
  Tensor places() const {
    const Tensor position = cast(iota({size}, 0), DType::Float64);
    const Tensor last = number(old_size - 1, DType::Float64);
    const Tensor count = number(size, DType::Float64);
    // Dividing last keeps a place that is a whole number one.
    const auto unscaled = [&](const Tensor& x) { return scale > 0 ? x / scale : x * (last + 1) / count; };
    Tensor centred = unscaled(position + 0.5) - 0.5;
    if (transformation == "half_pixel") return centred;
    if (transformation == "asymmetric") return unscaled(position);
    if (transformation == "tf_half_pixel_for_nn") return unscaled(position + 0.5);
    if (transformation == "pytorch_half_pixel") return where(count > 1, centred, 0);
    if (transformation == "half_pixel_symmetric") return centred + (last + 1 - unscaled(count)) / 2;
    if (transformation == "align_corners") return position * last / clamp_min(count - 1, 1);
    return where(count > 1, position * (end - start) * last / (count - 1), (end - start) * last / 2) + start * last;
  }

  Tensor nearest(const Tensor& x) const {
    const std::string_view way = rounding();
    const std::optional<Expr> factor = ir::divide_exactly(size, old_size);
    const bool is_whole =
        factor && factor->is_constant() && (scale == 0 || scale == static_cast<double>(factor->constant()));
    const bool repeats =
        way == "floor" ? transformation == "asymmetric" : way != "ceil" && transformation == "half_pixel";
    if (is_whole && repeats) return repeated(x, axis, *factor);
    // A scale is a float32, and its own rounding must not break a tie.
    const Tensor at = scale > 0 ? cast(places(), DType::Float32) : places();
    const Tensor chosen = way == "floor"               ? floor(at)
                          : way == "ceil"              ? ceil(at)
                          : way == "round_prefer_ceil" ? floor(at + 0.5)
                                                       : ceil(at - 0.5);
    return taken(x, axis, inside(chosen, old_size));
  }

  /// Antialiasing stretches the filter over all the old elements that a new one stands for.
  Tensor filtered(const Tensor& x) const {
    const bool antialias = op.flag("antialias");
    if (mode == "linear" && !antialias && (transformation == "half_pixel" || transformation == "align_corners")) {
      return record(Op::ResizeLinear, {x},
                    {attr::kAlignCorners(transformation == "align_corners"), attr::kAxis(axis), attr::kScale(scale),
                     attr::kSize(size)});
    }
    double density = 1;
    if (antialias) density = std::min(1.0, scale > 0 ? scale : 1.0 * guarded(size) / guarded(old_size));
    if (density < 0x1p-56) fail("cannot antialias axis {} of {}, which is too long", axis, describe(x));
    const auto reach = static_cast<int64_t>(std::ceil((mode == "linear" ? 1 : 2) / density));
    const Tensor at = with_axis(places(), 1);
    const Tensor taps = ceil(at) + (iota({2 * reach}, 0) - reach);
    const Tensor distance = (taps - at) * density;
    Tensor weights =
        mode == "linear" ? linear_weight(distance) : cubic_weight(distance, op.real("cubic_coeff_a", -0.75));
    if (op.flag("exclude_outside")) weights = where((taps >= 0) & (taps < number(old_size)), weights, 0);
    if (op.flag("exclude_outside") || antialias) weights = weights / sum(weights, 1, true);
    Shape shape = shape_of(weights);
    shape.resize(x.dim() + 1 - axis, 1);
    return sum(taken(x, axis, inside(taps, old_size)) * reshaped(cast(weights, x.dtype()), shape), axis + 1);
  }

  Tensor apply(const Tensor& x) const {
    if (size == old_size && (scale == 0 || scale == 1) && start == 0 && end == 1) return x;
    if (!size_le(1, size)) return part_of(x, axis, 0, size);
    if (!size_le(1, old_size)) fail("cannot resize axis {} of {}, which is empty", axis, describe(x));
    return mode == "nearest" ? nearest(x) : filtered(x);
  }

  /// The product is rounded to float32, so that 0.7 of 10 is 7.
  void scale_by(double factor, double rounding = 0) {
    scale = factor;
    if (!(factor > 0 && factor < 1 << 30) || static_cast<double>(size_hint(old_size)) * factor > 0x1p62)
      fail("a scale cannot be {}", factor);
    if (factor == std::floor(factor)) {
      size = old_size * static_cast<int64_t>(factor);
    } else {
      size = static_cast<int64_t>(static_cast<float>(static_cast<double>(guarded(old_size)) * factor) + rounding);
    }
  }
};

void set_sizes(const Operation& op, std::vector<Resampling>& axes) {
  const size_t scales_input = op.opset() < 11 ? 1 : 2;
  const auto is_given = [&](size_t input) { return op.has_input(input) && op[input].numel() != 0; };
  if (!is_given(3)) {
    const Attribute* listed = op.find("scales");
    const std::vector<double> scales = listed != nullptr ? listed->reals : known_reals(op[scales_input]);
    if (scales.size() != axes.size()) fail("needs {} scales, not {}", axes.size(), scales.size());
    for (size_t i = 0; i < axes.size(); ++i) axes[i].scale_by(scales[i]);
    return;
  }
  const Shape sizes = known_sizes(op[3]);
  if (sizes.size() != axes.size()) fail("needs {} sizes, not {}", axes.size(), sizes.size());
  for (size_t i = 0; i < axes.size(); ++i) axes[i].size = sizes[i];
  const std::string_view policy = op.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (policy == "stretch") return;
  std::vector<double> ratios;
  for (const Resampling& axis : axes) ratios.push_back(1.0 * guarded(axis.size) / guarded(axis.old_size));
  const double ratio = policy == "not_larger" ? std::ranges::min(ratios) : std::ranges::max(ratios);
  for (Resampling& axis : axes) axis.scale_by(ratio, 0.5);
}

Tensor resize(const Operation& op) {
  const DType dtype = op.of_rank(0, 1, ir::kMaxRank).dtype();
  const int64_t rank = op[0].dim();
  const Axes listed = op.integers("axes", ir::axis_range(0, rank));
  std::vector<Resampling> axes;
  for (const int64_t axis : to_axis_list({listed.begin(), listed.end()}, rank))
    axes.push_back({op, axis, size_of(op[0], axis)});
  if (axes.empty()) return op[0];
  set_sizes(op, axes);
  const bool crops = axes[0].transformation == "tf_crop_and_resize";
  if (crops) {
    const std::vector<double> region = known_reals(op[1]);
    if (region.size() != 2 * axes.size()) fail("the region needs {} numbers, not {}", 2 * axes.size(), region.size());
    for (size_t i = 0; i < axes.size(); ++i)
      std::tie(axes[i].start, axes[i].end) = std::pair(region[i], region[axes.size() + i]);
  }

  Tensor x = axes[0].mode == "nearest" ? op[0] : is_floating_point(dtype) ? widen(op[0]) : cast(op[0], DType::Float64);
  for (const Resampling& axis : axes) x = axis.apply(x);
  if (ir::is_integer(dtype) && x.dtype() != dtype)
    x = clamp(round(x), ir::Literal::lowest(dtype).integer(), ir::Literal::highest(dtype).integer());
  for (size_t i = 0; crops && i < axes.size(); ++i) {
    const Tensor at = along_axis(axes[i].places(), axes[i].axis, rank);
    x = where((at < 0) | (at > number(axes[i].old_size - 1)),
              scalar_tensor(op.real("extrapolation_value", 0), x.dtype()), x);
  }
  return cast(x, dtype);
}

/// Into [low, high], as if between two mirrors.
Tensor reflected(const Tensor& x, const Tensor& low, const Tensor& high) {
  const Tensor span = high - low;
  return where(span > 0, high - abs((x - low) % (2 * span) - span), low);
}

Tensor grid_sample(const Operation& op) {
  const Tensor x = widen(op.of_rank(0, 3, ir::kMaxRank));
  const int64_t rank = x.dim() - 2;
  const Shape outputs = subshape(shape_of(op.of_rank(1, rank + 2)), 1, -1);
  const Expr batch = size_of(x, 0);
  const Expr count = ir::element_count(outputs);
  const Tensor grid = with_shape(cast(op[1], x.dtype()), {batch, count, 1, 1, rank});
  const std::string_view mode = op.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const std::string_view padding = op.choice("padding_mode", {"zeros", "border", "reflection"});
  const int64_t reach = mode.ends_with("cubic") ? 2 : 1;
  const double margin = op.flag("align_corners") ? 0 : 0.5;

  // Both are [batch, count, taps so far, 1], and each axis multiplies the taps.
  Tensor index = filled({DType::Int64, 0}, {batch, count, 1, 1});
  Tensor weights = filled({x.dtype(), 1}, {batch, count, 1, 1});
  for (int64_t axis = 0; axis < rank; ++axis) {
    const Expr size = size_of(x, 2 + axis);
    const Tensor last = number(size - 1, x.dtype());
    const Tensor low = scalar_tensor(-margin, x.dtype());
    const Tensor high = last + margin;
    const Tensor unit = element_of(grid, 4, rank - 1 - axis) + 1;
    Tensor at = margin == 0 ? unit / 2 * last : (unit * (last + 1) - 1) / 2;
    if (mode == "nearest") at = round(at);
    if (padding != "zeros")
      at = where((at < low) | (at > high), padding == "border" ? clamp(at, 0, last) : reflected(at, low, high), at);
    Tensor taps = mode == "nearest" ? trunc(at) : floor(at) + (iota({2 * reach}, 0) + 1 - reach);
    Tensor own = mode == "nearest" ? ones_like(at)
                 : reach == 1      ? linear_weight(taps - at)
                                   : cubic_weight(taps - at, -0.75);
    if (padding == "zeros") own = where((taps >= 0) & (taps <= last), own, 0);
    if (padding == "reflection") taps = reflected(taps, low, high);
    const Shape merged = {batch, count, size_of(index, 2) * size_of(taps, 3), 1};
    index = reshaped(index * number(size) + inside(taps, size), merged);
    weights = reshaped(weights * own, merged);
  }
  const Expr channels = size_of(x, 1);
  const Expr taps = size_of(index, 2);
  const Tensor planes = reshaped(x, {batch, channels, ir::element_count(subshape(shape_of(x), 2, x.dim()))});
  const Tensor values =
      gather(planes, 2, broadcast_to(reshaped(index, {batch, 1, count * taps}), {batch, channels, count * taps}));
  const Tensor y =
      sum(reshaped(values, {batch, channels, count, taps}) * reshaped(weights, {batch, 1, count, taps}), 3);
  return cast(reshaped(y, joined({batch, channels}, outputs)), op[0].dtype());
}

Tensor affine_grid(const Operation& op) {
  const Shape sizes = known_sizes(op[1]);
  if (sizes.size() != 4 && sizes.size() != 5) fail("needs 4 or 5 sizes, not {}", sizes.size());
  const Shape spatial = to_shape(to_sizes(subshape(sizes, 2, std::ssize(sizes))));
  const int64_t rank = std::ssize(spatial);
  Tensors coordinates;
  for (int64_t axis = rank - 1; axis >= 0; --axis) {
    const Tensor twice = 2 * cast(iota(spatial, axis), DType::Float64);
    const Tensor size = number(spatial[axis], DType::Float64);
    coordinates.push_back((op.flag("align_corners") ? twice / clamp_min(size - 1, 1) : (twice + 1) / size) - 1);
  }
  coordinates.push_back(filled({DType::Float64, 1}, spatial));
  const Tensor points = reshaped(stack(coordinates, -1), {ir::element_count(spatial), rank + 1});
  const Tensor moved = matmul(points, transposed(cast(op.of_rank(0, 3), DType::Float64)));
  return with_shape(cast(moved, op[0].dtype()), joined(joined({sizes[0]}, spatial), {rank}));
}

}  // namespace

Importers sampling_ops() {
  return {
      {"AffineGrid", affine_grid, {1}},
      {"GridSample", grid_sample},
      {"Resize", resize, {1, 2, 3}},
      {"Upsample", resize, {1}},
  };
}

}  // namespace hagane::onnx
