#include "frontend/ops/masks.h"

#include <hagane/ops.h>

#include "frontend/ops/rearrange.h"

namespace hagane {
namespace detail {
namespace {

bool is_mask(const Tensor& index) { return index.defined() && index.dtype() == DType::Bool; }

void require_mask_fits(const Tensor& x, const Tensor& mask, int64_t axis) {
  const int64_t end = axis + mask.dim();
  if (mask.dim() == 0 || end > x.dim() || !same_shape(subshape(shape_of(x), axis, end), shape_of(mask))) {
    fail("the mask {} does not fit {} from dimension {}", describe(mask), describe(x), axis);
  }
}

/// The row-major positions of the true elements. Each goes to its rank among them, and the others to a spare place.
Tensor true_positions(const Tensor& mask) {
  const Tensor flat = reshaped(mask, {ir::element_count(shape_of(mask))});
  const auto count = sum(flat).item<int64_t>();
  const Tensor places = where(flat, cumsum(flat, 0) - 1, count);
  return sliced(scatter(zeros({count + 1}, DType::Int64), 0, places, iota(shape_of(flat), 0)), 0, 0, count);
}

std::vector<Tensor> coordinates(Tensor positions, const Sizes& sizes) {
  std::vector<Tensor> columns(sizes.size());
  for (auto axis = std::ssize(sizes) - 1; axis >= 0; --axis) {
    columns[axis] = positions % max(sizes[axis], 1);
    positions = floor_divide(positions, max(sizes[axis], 1));
  }
  return columns;
}

}  // namespace

std::vector<Tensor> without_masks(const Tensor& x, const std::vector<Tensor>& indices) {
  std::vector<Tensor> plain;
  for (const Tensor& index : indices) {
    if (is_mask(index)) {
      require_mask_fits(x, index, std::ssize(plain));
      for (const Tensor& column : coordinates(true_positions(index), index.sizes())) plain.push_back(column);
    } else {
      plain.push_back(index);
    }
  }
  return plain;
}

bool is_leading_mask(const Tensor& x, const std::vector<Tensor>& indices) {
  if (indices.size() != 1 || !is_mask(indices[0])) return false;
  require_mask_fits(x, indices[0], 0);
  return true;
}

}  // namespace detail

using namespace detail;

Tensor nonzero(const Tensor& input, Location where) {
  const OpScope scope("nonzero", where);
  const Tensor positions = true_positions(cast(input, DType::Bool));
  return input.dim() == 0 ? zeros({positions.size(0), 0}, DType::Int64)
                          : stack(coordinates(positions, input.sizes()), 1);
}

Tensor masked_select(const Tensor& input, const Tensor& mask, Location where) {
  const OpScope scope("masked_select", where);
  if (mask.dtype() != DType::Bool) fail("the mask must be bool, not {}", describe(mask));
  const std::optional<ir::Shape> shape = broadcast_shapes(shape_of(input), shape_of(mask));
  if (!shape) fail("the mask {} does not broadcast with {}", describe(mask), describe(input));
  const Tensor positions = true_positions(broadcast_to(mask, *shape));
  return gather(reshaped(broadcast_to(input, *shape), {ir::element_count(*shape)}), 0, positions);
}

}  // namespace hagane
