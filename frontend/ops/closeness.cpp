// Comparing whole tensors.

#include <hagane/autograd.h>
#include <hagane/ops.h>

#include "frontend/ops/promotion.h"

namespace hagane {

using namespace detail;

Tensor isclose(const Tensor& input, const Tensor& other, double rtol, double atol, bool equal_nan, Location where) {
  const OpScope scope("isclose", where);
  const NoGradGuard no_grad;
  require_same_dtype(input, other);
  if (rtol < 0 || atol < 0) fail("tolerances cannot be negative, but rtol is {} and atol {}", rtol, atol);
  const DType real = real_dtype(input.dtype());
  const Tensor error = abs(cast(input, real) - cast(other, real));
  const Tensor close = (input == other) | (isfinite(error) & (error <= atol + abs(cast(other, real) * rtol)));
  return equal_nan ? close | (isnan(input) & isnan(other)) : close;
}

bool allclose(const Tensor& input, const Tensor& other, double rtol, double atol, bool equal_nan, Location where) {
  const OpScope scope("allclose", where);
  return all(isclose(input, other, rtol, atol, equal_nan)).item<bool>();
}

bool equal(const Tensor& input, const Tensor& other, Location where) {
  const OpScope scope("equal", where);
  return same_shape(shape_of(input), shape_of(other)) && all(input == other).item<bool>();
}

}  // namespace hagane
