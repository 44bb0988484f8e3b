// Changes of shape inside an op. Unlike the views of Tensor, these give values that share no storage, so they need
// not ask about strides, and add no guards.
#pragma once

#include "frontend/dispatch.h"

namespace hagane::detail {

Tensor reshaped(const Tensor& x, const ir::Shape& shape);
Tensor permuted(const Tensor& x, const ir::Axes& axes);
/// Swaps the last two axes.
Tensor transposed(const Tensor& x);
Tensor sliced(const Tensor& x, int64_t axis, const ir::Expr& start, const ir::Expr& size, int64_t step = 1);
/// `x` itself, or as one element if it has no dimensions: PyTorch lets such a tensor be indexed along 0 and -1.
Tensor at_least_1d(const Tensor& x);

/// Each element's position along `axis`.
Tensor iota(const ir::Shape& shape, int64_t axis);

/// The sizes in [begin, end). Negative positions count from the end.
ir::Shape subshape(const ir::Shape& shape, int64_t begin, int64_t end);
ir::Shape joined(ir::Shape front, const ir::Shape& back);

/// `dims`, counted from the front and in ascending order. None may repeat.
ir::Axes to_axes(const Dims& dims, int64_t rank);

/// Ops on images refuse spatial sizes that are or would become empty. This makes a call with such sizes trace again.
void guard_spatial_emptiness(const Tensor& images);

/// `x` broadcast to `shape`. `role` names it in the error.
Tensor broadcast_operand(std::string_view role, const Tensor& x, const ir::Shape& shape);

}  // namespace hagane::detail
