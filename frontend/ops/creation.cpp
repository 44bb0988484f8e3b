// Tensors made from sizes and numbers.

#include <hagane/ops.h>

#include <cmath>

#include "frontend/core/tensor_impl.h"
#include "frontend/ops/promotion.h"
#include "frontend/ops/rearrange.h"

namespace hagane {
namespace {

using namespace detail;

Tensor filled(std::string_view name, Location where, const Sizes& sizes, const Scalar& value,
              const TensorOptions& options) {
  const OpScope scope(name, where);
  place_results_on(options.device);
  return to_stored_value(value, options.dtype.value_or(result_type({value})), to_shape(sizes));
}

Tensor filled_like(std::string_view name, Location where, const Tensor& input, const Scalar& value,
                   std::optional<DType> dtype) {
  const OpScope scope(name, where);
  const Tensor filled = to_stored_value(value, dtype.value_or(input.dtype()), shape_of(input));
  return make_tensor(read(impl_of(filled)), memory_order(*impl_of(input).layout));
}

[[noreturn]] void refuse_range(const Scalar& start, const Scalar& end, const Scalar& step) {
  fail("cannot count from {} to {} in steps of {}", start.to<double>(), end.to<double>(), step.to<double>());
}

/// Stays symbolic when the bounds are sizes.
ir::Expr integer_range_length(const Scalar& start, const Scalar& end, const Scalar& step) {
  constexpr int64_t kLimit = int64_t{1} << 62;
  const ir::Expr first = to_integer_expr(start);
  const ir::Expr last = to_integer_expr(end);
  const auto stride = step.to<int64_t>();
  const double span = static_cast<double>(size_hint(last)) - static_cast<double>(size_hint(first));
  if (stride == 0 || stride < -kLimit || stride > kLimit || std::abs(span) > kLimit) refuse_range(start, end, step);
  const ir::Expr distance = stride > 0 ? last - first : first - last;
  if (!size_le(0, distance)) refuse_range(start, end, step);
  return ir::ceil_div(distance, std::abs(stride));
}

int64_t real_range_length(const Scalar& start, const Scalar& end, const Scalar& step) {
  const double steps = (end.to<double>() - start.to<double>()) / step.to<double>();
  if (std::isnan(steps) || steps < 0 || steps > 0x1p62) refuse_range(start, end, step);
  return static_cast<int64_t>(std::ceil(steps));
}

}  // namespace

Tensor zeros(const Sizes& sizes, TensorOptions options, Location where) {
  return filled("zeros", where, sizes, 0.0, options);
}

Tensor ones(const Sizes& sizes, TensorOptions options, Location where) {
  return filled("ones", where, sizes, 1.0, options);
}

Tensor full(const Sizes& sizes, const Scalar& value, TensorOptions options, Location where) {
  return filled("full", where, sizes, value, options);
}

Tensor empty_like(const Tensor& input, std::optional<DType> dtype, Location where) {
  const OpScope scope("empty_like", where);
  Tensor result = zeros_like(input, dtype);
  impl_of(result).storage->is_unspecified = true;
  return result;
}

Tensor zeros_like(const Tensor& input, std::optional<DType> dtype, Location where) {
  return filled_like("zeros_like", where, input, 0, dtype);
}

Tensor ones_like(const Tensor& input, std::optional<DType> dtype, Location where) {
  return filled_like("ones_like", where, input, 1, dtype);
}

Tensor full_like(const Tensor& input, const Scalar& value, std::optional<DType> dtype, Location where) {
  return filled_like("full_like", where, input, value, dtype);
}

Tensor arange(const Scalar& end, TensorOptions options, Location where) { return arange(0, end, 1, options, where); }

Tensor arange(const Scalar& start, const Scalar& end, TensorOptions options, Location where) {
  return arange(start, end, 1, options, where);
}

Tensor arange(const Scalar& start, const Scalar& end, const Scalar& step, TensorOptions options, Location where) {
  const OpScope scope("arange", where);
  place_results_on(options.device);
  const bool is_real = is_floating_point(result_type({start, end, step}));
  const ir::Expr length = is_real ? real_range_length(start, end, step) : integer_range_length(start, end, step);
  const Tensor counter = cast(iota(to_shape({to_size(length)}), 0), is_real ? DType::Float64 : DType::Int64);
  return cast(counter * step + start, options.dtype.value_or(is_real ? DType::Float32 : DType::Int64));
}

// Counting from the nearer end makes both ends exact.
Tensor linspace(const Scalar& start, const Scalar& end, const Size& steps, TensorOptions options, Location where) {
  const OpScope scope("linspace", where);
  place_results_on(options.device);
  const Tensor counter = cast(iota(to_shape({steps}), 0), DType::Float64);
  const Tensor last = scalar_tensor(steps - 1, DType::Float64);
  const Tensor step = (scalar_tensor(end, DType::Float64) - start) / maximum(last, 1);
  return cast(hagane::where(counter * 2 <= last, start + step * counter, end - step * (last - counter)),
              options.dtype.value_or(DType::Float32));
}

Tensor eye(const Size& n, TensorOptions options, Location where) { return eye(n, n, options, where); }

Tensor eye(const Size& n, const Size& m, TensorOptions options, Location where) {
  const OpScope scope("eye", where);
  place_results_on(options.device);
  const ir::Shape shape = to_shape({n, m});
  return cast(iota(shape, 0) == iota(shape, 1), options.dtype.value_or(DType::Float32));
}

}  // namespace hagane
