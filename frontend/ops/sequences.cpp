// Scans and sorting.

#include <hagane/ops.h>

#include "frontend/ops/autocast.h"
#include "frontend/ops/promotion.h"
#include "frontend/ops/rearrange.h"

namespace hagane {
namespace {

using namespace detail;
using ir::Op;
namespace attr = ir::attr;

Tensor along(Op op, const Tensor& x, int64_t dim, std::vector<ir::Attribute> settings = {}) {
  settings.push_back(attr::kAxis(wrap_dim(dim, x.dim())));
  const Tensor result = record(op, {at_least_1d(x)}, ir::Attributes(std::move(settings)));
  return x.dim() > 0 ? result : reshaped(result, {});
}

Tensor running(Op op, const Tensor& x, int64_t dim, std::optional<DType> dtype) {
  return along(op, cast(x, dtype.value_or(is_floating_point(x.dtype()) ? x.dtype() : DType::Int64)), dim);
}

std::tuple<Tensor, Tensor> with_values(const Tensor& x, int64_t dim, const Tensor& indices) {
  return {gather(x, dim, indices), indices};
}

ir::Expr length(const Tensor& x, int64_t dim) { return shape_of(at_least_1d(x))[wrap_dim(dim, x.dim())]; }

Tensor first_in_order(const Tensor& x, int64_t dim, bool descending, const ir::Expr& count) {
  return along(Op::Argsort, x.detach(), dim, {attr::kDescending(descending), attr::kSize(count)});
}

}  // namespace

Tensor cumsum(const Tensor& input, int64_t dim, std::optional<DType> dtype, Location where) {
  const OpScope scope("cumsum", where);
  return running(Op::CumSum, autocast_operand("cumsum", input), dim, dtype);
}

Tensor cumprod(const Tensor& input, int64_t dim, std::optional<DType> dtype, Location where) {
  const OpScope scope("cumprod", where);
  return running(Op::CumProd, autocast_operand("cumprod", input), dim, dtype);
}

Tensor logcumsumexp(const Tensor& input, int64_t dim, Location where) {
  const OpScope scope("logcumsumexp", where);
  require_floats(input);
  return along(Op::LogCumSumExp, input, dim);
}

std::tuple<Tensor, Tensor> cummax(const Tensor& input, int64_t dim, Location where) {
  const OpScope scope("cummax", where);
  return with_values(input, dim, along(Op::CumArgmax, input, dim));
}

std::tuple<Tensor, Tensor> cummin(const Tensor& input, int64_t dim, Location where) {
  const OpScope scope("cummin", where);
  return with_values(input, dim, along(Op::CumArgmin, input, dim));
}

Tensor argsort(const Tensor& input, int64_t dim, bool descending, Location where) {
  const OpScope scope("argsort", where);
  return first_in_order(input, dim, descending, length(input, dim));
}

std::tuple<Tensor, Tensor> sort(const Tensor& input, int64_t dim, bool descending, Location where) {
  const OpScope scope("sort", where);
  return with_values(input, dim, argsort(input, dim, descending));
}

std::tuple<Tensor, Tensor> topk(const Tensor& input, const Size& k, int64_t dim, bool largest, Location where) {
  const OpScope scope("topk", where);
  if (k < 0 || k > to_size(length(input, dim))) {
    fail("cannot take {} elements from dimension {} of {}", size_hint(to_expr(k)), dim, describe(input));
  }
  return with_values(input, dim, first_in_order(input, dim, largest, to_expr(k)));
}

}  // namespace hagane
