#include "frontend/ops/rearrange.h"

#include <algorithm>
#include <numeric>

namespace hagane::detail {

namespace attr = ir::attr;
using ir::Op;

Tensor reshaped(const Tensor& x, const ir::Shape& shape) { return record(Op::Reshape, {x}, {attr::kShape(shape)}); }

Tensor permuted(const Tensor& x, const ir::Axes& axes) { return record(Op::Permute, {x}, {attr::kAxes(axes)}); }

Tensor transposed(const Tensor& x) {
  ir::Axes axes(x.dim());
  std::iota(axes.begin(), axes.end(), 0);
  std::swap(axes[axes.size() - 2], axes.back());
  return permuted(x, axes);
}

Tensor sliced(const Tensor& x, int64_t axis, const ir::Expr& start, const ir::Expr& size, int64_t step) {
  return record(Op::Slice, {x}, {attr::kAxis(axis), attr::kSize(size), attr::kStart(start), attr::kStep(step)});
}

Tensor at_least_1d(const Tensor& x) { return x.dim() > 0 ? x : reshaped(x, {1}); }

Tensor iota(const ir::Shape& shape, int64_t axis) {
  return record(Op::Iota, {}, {attr::kAxis(axis), attr::kShape(shape)});
}

ir::Shape subshape(const ir::Shape& shape, int64_t begin, int64_t end) {
  const auto at = [&](int64_t position) { return (position < 0 ? shape.end() : shape.begin()) + position; };
  return {at(begin), at(end)};
}

ir::Shape joined(ir::Shape front, const ir::Shape& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

ir::Axes to_axes(const Dims& dims, int64_t rank) {
  ir::Axes axes;
  for (const int64_t dim : dims) axes.push_back(wrap_dim(dim, rank));
  std::ranges::sort(axes);
  const auto repeated = std::ranges::adjacent_find(axes);
  if (repeated != axes.end()) fail("dimension {} is named more than once", *repeated);
  return axes;
}

void guard_spatial_emptiness(const Tensor& images) {
  for (const ir::Expr& size : subshape(shape_of(images), 2, images.dim())) size_le(1, size);
}

Tensor broadcast_operand(std::string_view role, const Tensor& x, const ir::Shape& shape) {
  const std::optional<ir::Shape> common = broadcast_shapes(shape_of(x), shape);
  if (!common || !same_shape(*common, shape)) {
    fail("{} {} cannot be broadcast to {}", role, describe(x), describe(shape));
  }
  return broadcast_to(x, shape);
}

}  // namespace hagane::detail
