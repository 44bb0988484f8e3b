// Resampling, one spatial dimension after another.

#include <hagane/image_ops.h>

#include <cmath>

#include "frontend/ops/autocast.h"
#include "frontend/ops/promotion.h"
#include "frontend/ops/rearrange.h"

namespace hagane {
namespace {

using namespace detail;
using ir::Op;
namespace attr = ir::attr;

constexpr double kLargestScale = 1e9;

/// The node that resamples one axis, with its settings beyond the axis and the size.
std::pair<Op, ir::Attribute> resampler(std::string_view mode, bool align_corners, const Tensor& input) {
  if (mode == "nearest" || mode == "nearest-exact") return {Op::ResizeNearest, attr::kCentred(mode != "nearest")};
  const int64_t rank = mode == "linear" ? 1 : mode == "bilinear" || mode == "bicubic" ? 2 : mode == "trilinear" ? 3 : 0;
  if (rank == 0) fail(R"(there is no mode "{}")", mode);
  if (input.dim() != rank + 2) fail(R"("{}" needs {} dimensions, not {})", mode, rank + 2, describe(input));
  require_floats(input);
  return {mode == "bicubic" ? Op::ResizeCubic : Op::ResizeLinear, attr::kAlignCorners(align_corners)};
}

template <class T>
std::vector<T> for_each_axis(const std::vector<T>& values, const Tensor& input) {
  const int64_t rank = input.dim() - 2;
  if (values.size() == 1) return std::vector<T>(rank, values[0]);
  if (std::ssize(values) != rank) fail("needs 1 or {} sizes or scales for {}", rank, describe(input));
  return values;
}

Size scaled(const Size& size, double scale) {
  if (!(scale > 0 && scale <= kLargestScale)) fail("the scale cannot be {}", scale);
  if (scale == std::floor(scale)) return size * static_cast<int64_t>(scale);
  return static_cast<int64_t>(static_cast<double>(static_cast<int64_t>(size)) * scale);
}

}  // namespace

Tensor interpolate(const Tensor& input, const Sizes& size, const std::vector<double>& scale_factor,
                   std::string_view mode, bool align_corners, Location where) {
  const OpScope scope("interpolate", where);
  if (input.dim() < 3 || input.dim() > 5) fail("the input must have 3 to 5 dimensions, but is {}", describe(input));
  if (size.empty() == scale_factor.empty()) fail("needs either a size or a scale factor");
  if (align_corners && (mode == "area" || mode.starts_with("nearest")))
    fail(R"(align_corners has no meaning for "{}")", mode);
  const std::vector<double> scales = for_each_axis(size.empty() ? scale_factor : std::vector{0.0}, input);
  Sizes sizes = size.empty() ? Sizes() : Sizes(for_each_axis<Size>(size, input));
  for (auto axis = std::ssize(sizes); axis < std::ssize(scales); ++axis)
    sizes.push_back(scaled(input.size(2 + axis), scales[axis]));
  const ir::Shape shape = to_shape(sizes);
  guard_spatial_emptiness(input);
  if (!std::ranges::all_of(shape, [](const ir::Expr& length) { return size_le(1, length); })) {
    fail("cannot resize {} to the empty sizes {}", describe(input), describe(shape));
  }
  if (mode == "area") return record(Op::AdaptiveAvgPool, {input}, {attr::kShape(shape)});

  const auto [op, setting] = resampler(mode, align_corners, input);
  const Tensor x = autocast_operand("upsample", input);
  Tensor result = op == Op::ResizeNearest ? x : widen(x);
  for (auto axis = std::ssize(shape) - 1; axis >= 0; --axis)
    result =
        record(op, {result}, {setting, attr::kAxis(2 + axis), attr::kScale(scales[axis]), attr::kSize(shape[axis])});
  return cast(result, x.dtype());
}

}  // namespace hagane
