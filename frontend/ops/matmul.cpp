// Matrix products.

#include <hagane/ops.h>

#include "frontend/ops/autocast.h"
#include "frontend/ops/promotion.h"
#include "frontend/ops/rearrange.h"

namespace hagane {
namespace {

using namespace detail;

[[noreturn]] void refuse(const Tensor& a, const Tensor& b, std::string_view why) {
  fail("cannot multiply {} by {}: {}", describe(a), describe(b), why);
}

/// Checks that the last dimension of `a` can be contracted with dimension `axis` of `b`, from its end.
void require_factors(const Tensor& a, const Tensor& b, int64_t axis) {
  if (a.dim() == 0 || b.dim() == 0) refuse(a, b, "both need at least one dimension");
  if (a.dtype() != b.dtype()) refuse(a, b, "their dtypes differ");
  if (a.dtype() == DType::Bool) refuse(a, b, "they are not numbers");
  const ir::Expr left = shape_of(a).back();
  const ir::Expr right = shape_of(b)[b.dim() + axis];
  if (!same_size(left, right)) {
    refuse(a, b, fmt::format("inner sizes {} and {} differ", size_hint(left), size_hint(right)));
  }
}

/// `x` as a matrix with all its leading dimensions as rows. One large product beats a batch of small ones, and the
/// other factor's gradient then needs no sum over the batch.
Tensor as_rows(const Tensor& x) {
  const ir::Shape shape = shape_of(x);
  return reshaped(x, {ir::element_count(subshape(shape, 0, -1)), shape.back()});
}

Tensor product(const Tensor& a, const Tensor& b) { return record(ir::Op::Matmul, {a, b}); }

Tensor batched_product(const Tensor& input, const Tensor& other) {
  const Tensor a = input.dim() == 1 ? as_rows(input) : input;
  const ir::Shape left = shape_of(a);
  const ir::Shape right = shape_of(other);
  const std::optional<ir::Shape> batch = broadcast_shapes(subshape(left, 0, -2), subshape(right, 0, -2));
  if (!batch) refuse(input, other, "their batch sizes do not broadcast");
  const Tensor result = product(broadcast_to(a, joined(*batch, subshape(left, -2, a.dim()))),
                                broadcast_to(other, joined(*batch, subshape(right, -2, other.dim()))));
  return input.dim() == 1 ? reshaped(result, joined(*batch, {right.back()})) : result;
}

Tensor multiply(const Tensor& input, const Tensor& other) {
  require_factors(input, other, other.dim() == 1 ? -1 : -2);
  if (other.dim() > 2) return batched_product(input, other);
  const ir::Shape right = shape_of(other);
  const Tensor matrix = other.dim() == 2 ? other : reshaped(other, {right[0], 1});
  const ir::Shape shape = joined(subshape(shape_of(input), 0, -1), subshape(right, 1, other.dim()));
  return reshaped(product(as_rows(input), matrix), shape);
}

Tensor multiply_under_autocast(const Tensor& input, const Tensor& other) {
  const Tensor left = autocast_operand("matmul", input);
  return multiply(left, autocast_operand("matmul", other));
}

Tensor affine(const Tensor& input, const Tensor& weight, const Tensor& bias) {
  require_factors(input, weight, -1);
  if (weight.dim() > 2) refuse(input, weight, "the weight has more than two dimensions");
  const ir::Shape features = subshape(shape_of(weight), 0, -1);
  const ir::Shape shape = joined(subshape(shape_of(input), 0, -1), features);
  const Tensor rows = as_rows(input);
  const Tensor columns = transposed(as_rows(weight));
  if (!bias.defined()) return reshaped(product(rows, columns), shape);

  // A 16-bit result is rounded once, after the bias is added.
  require_same_dtype(input, bias);
  const Tensor shift = broadcast_operand("the bias", widen(bias), features);
  return reshaped(cast(product(widen(rows), widen(columns)) + shift, input.dtype()), shape);
}

}  // namespace

Tensor matmul(const Tensor& input, const Tensor& other, Location where) {
  const OpScope scope("matmul", where);
  return multiply_under_autocast(input, other);
}

Tensor mm(const Tensor& input, const Tensor& other, Location where) {
  const OpScope scope("mm", where);
  if (input.dim() != 2 || other.dim() != 2) refuse(input, other, "both need two dimensions");
  return multiply_under_autocast(input, other);
}

Tensor bmm(const Tensor& input, const Tensor& other, Location where) {
  const OpScope scope("bmm", where);
  if (input.dim() != 3 || other.dim() != 3) refuse(input, other, "both need three dimensions");
  if (!same_size(shape_of(input)[0], shape_of(other)[0])) refuse(input, other, "their batch sizes differ");
  return multiply_under_autocast(input, other);
}

Tensor linear(const Tensor& input, const Tensor& weight, const Tensor& bias, Location where) {
  const OpScope scope("linear", where);
  const auto narrowed = [](const Tensor& operand) { return autocast_operand("linear", operand); };
  return affine(narrowed(input), narrowed(weight), narrowed(bias));
}

}  // namespace hagane
