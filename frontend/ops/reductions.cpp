// Reductions over some or all dimensions.

#include <hagane/ops.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>

#include "frontend/ops/autocast.h"
#include "frontend/ops/promotion.h"
#include "frontend/ops/rearrange.h"

namespace hagane {
namespace {

using namespace detail;
using ir::Op;
namespace attr = ir::attr;

ir::Axes reduced_axes(const Tensor& x, const Dims& dims) {
  if (!dims.empty()) return to_axes(dims, x.dim());
  ir::Axes axes(std::max<int64_t>(x.dim(), 1));
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Tensor reduce(Op op, const Tensor& x, const Dims& dims, bool keepdim, std::vector<ir::Attribute> settings = {}) {
  const ir::Axes axes = reduced_axes(x, dims);
  settings.push_back(attr::kAxes(axes));
  Tensor kept = record(op, {at_least_1d(x)}, ir::Attributes(std::move(settings)));
  if (keepdim && x.dim() > 0) return kept;
  ir::Shape shape = shape_of(kept);
  for (const int64_t axis : axes | std::views::reverse) shape.erase(shape.begin() + axis);
  return reshaped(kept, shape);
}

Tensor accumulate(Op op, const Tensor& x, const Dims& dims, bool keepdim, std::optional<DType> dtype) {
  const DType result = dtype.value_or(is_floating_point(x.dtype()) ? x.dtype() : DType::Int64);
  if (result == DType::Bool) op = op == Op::Sum ? Op::Amax : Op::Amin;
  return reduce(op, cast(x, result), dims, keepdim);
}

/// A reduction that has no result over no elements.
Tensor extreme(Op op, const Tensor& x, const Dims& dims, bool keepdim) {
  const ir::Shape shape = shape_of(x);
  for (const int64_t axis : reduced_axes(x, dims)) {
    if (!shape.empty() && !size_le(1, shape[axis])) fail("dimension {} of {} is empty", axis, describe(x));
  }
  return reduce(op, x, dims, keepdim);
}

Tensor position(Op op, const Tensor& x, std::optional<int64_t> dim, bool keepdim) {
  return extreme(op, x, dim ? Dims(*dim) : Dims(), keepdim);
}

/// Looking the values up sends each gradient to the one element that the index names.
std::tuple<Tensor, Tensor> values_and_indices(Op op, const Tensor& x, int64_t dim, bool keepdim) {
  const Tensor indices = position(op, x, dim, true);
  const Tensor values = gather(x, dim, indices);
  if (keepdim || x.dim() == 0) return {values, indices};
  ir::Shape shape = shape_of(x);
  shape.erase(shape.begin() + wrap_dim(dim, x.dim()));
  return {reshaped(values, shape), reshaped(indices, shape)};
}

Tensor truth(Op op, const Tensor& x, const Dims& dims, bool keepdim) {
  const Tensor result = reduce(op, cast(x, DType::Bool), dims, keepdim);
  return x.dtype() == DType::UInt8 ? cast(result, DType::UInt8) : result;
}

/// `x` to the power 1 / p, with the derivative 0 rather than infinity at 0.
Tensor root(const Tensor& x, double p) {
  const Tensor zero = x == 0;
  return where(zero, 0, pow(where(zero, 1, x), 1 / p));
}

Tensor vector_norm(const Tensor& x, double p, const Dims& dims, bool keepdim) {
  if (std::isinf(p)) return extreme(p > 0 ? Op::Amax : Op::Amin, abs(x), dims, keepdim);
  if (p == 0) return sum(x != 0, dims, keepdim, x.dtype());
  if (p == 1) return sum(abs(x), dims, keepdim);
  const Tensor total = sum(pow(p == 2 ? x : abs(x), p), dims, keepdim);
  return p > 0 ? root(total, p) : pow(total, 1 / p);
}

}  // namespace

Tensor sum(const Tensor& input, const Dims& dims, bool keepdim, std::optional<DType> dtype, Location where) {
  const OpScope scope("sum", where);
  return accumulate(Op::Sum, autocast_operand("sum", input), dims, keepdim, dtype);
}

Tensor prod(const Tensor& input, const Dims& dims, bool keepdim, std::optional<DType> dtype, Location where) {
  const OpScope scope("prod", where);
  return accumulate(Op::Prod, autocast_operand("prod", input), dims, keepdim, dtype);
}

Tensor mean(const Tensor& input, const Dims& dims, bool keepdim, std::optional<DType> dtype, Location where) {
  const OpScope scope("mean", where);
  const Tensor x = cast(input, dtype.value_or(input.dtype()));
  require_floats(x);
  return reduce(Op::Mean, x, dims, keepdim);
}

Tensor amax(const Tensor& input, const Dims& dims, bool keepdim, Location where) {
  const OpScope scope("amax", where);
  return extreme(Op::Amax, input, dims, keepdim);
}

Tensor amin(const Tensor& input, const Dims& dims, bool keepdim, Location where) {
  const OpScope scope("amin", where);
  return extreme(Op::Amin, input, dims, keepdim);
}

Tensor any(const Tensor& input, const Dims& dims, bool keepdim, Location where) {
  const OpScope scope("any", where);
  return truth(Op::Amax, input, dims, keepdim);
}

Tensor all(const Tensor& input, const Dims& dims, bool keepdim, Location where) {
  const OpScope scope("all", where);
  return truth(Op::Amin, input, dims, keepdim);
}

Tensor logsumexp(const Tensor& input, const Dims& dims, bool keepdim, Location where) {
  const OpScope scope("logsumexp", where);
  return reduce(Op::LogSumExp, autocast_operand("logsumexp", cast(input, real_dtype(input.dtype()))), dims, keepdim);
}

Tensor max(const Tensor& input, Location where) {
  const OpScope scope("max", where);
  return amax(input);
}

Tensor min(const Tensor& input, Location where) {
  const OpScope scope("min", where);
  return amin(input);
}

std::tuple<Tensor, Tensor> max(const Tensor& input, int64_t dim, bool keepdim, Location where) {
  const OpScope scope("max", where);
  return values_and_indices(Op::Argmax, input, dim, keepdim);
}

std::tuple<Tensor, Tensor> min(const Tensor& input, int64_t dim, bool keepdim, Location where) {
  const OpScope scope("min", where);
  return values_and_indices(Op::Argmin, input, dim, keepdim);
}

Tensor argmax(const Tensor& input, std::optional<int64_t> dim, bool keepdim, Location where) {
  const OpScope scope("argmax", where);
  return position(Op::Argmax, input, dim, keepdim);
}

Tensor argmin(const Tensor& input, std::optional<int64_t> dim, bool keepdim, Location where) {
  const OpScope scope("argmin", where);
  return position(Op::Argmin, input, dim, keepdim);
}

Tensor var(const Tensor& input, const Dims& dims, double correction, bool keepdim, Location where) {
  const OpScope scope("var", where);
  require_floats(input);
  return reduce(Op::Variance, input, dims, keepdim, {attr::kCorrection(correction)});
}

Tensor std(const Tensor& input, const Dims& dims, double correction, bool keepdim, Location where) {
  const OpScope scope("std", where);
  return cast(root(var(widen(input), dims, correction, keepdim), 2), input.dtype());
}

Tensor norm(const Tensor& input, double p, const Dims& dims, bool keepdim, Location where) {
  const OpScope scope("norm", where);
  require_floats(input);
  const Tensor x = autocast_operand("norm", input);
  return cast(vector_norm(widen(x), p, dims, keepdim), x.dtype());
}

}  // namespace hagane
