// Running sums and products as linear recurrences, and orders of any dtype as orders of integers.

#include "ir/composites/expansions.h"

namespace hagane::ir::expansion {
namespace {

int64_t axis_of(const Term& x, const Attributes& attributes) {
  require_axis(x.origin(), x.type(), attributes[attr::kAxis]);
  return attributes[attr::kAxis];
}

/// Integers in the same order as `x`, with every NaN above infinity.
Term ordered_integers(const Term& x) {
  if (!is_floating_point(x.dtype())) return x.dtype() == DType::Bool ? cast(x, DType::UInt8) : x;
  const Term wide = widen(x) + 0;  // has no negative zero
  const DType dtype = wide.dtype() == DType::Float32 ? DType::Int32 : DType::Int64;
  const Term bits = x.emit(Op::Bitcast, {wide}, {attr::kDType(dtype)});
  const Term highest = constant(x, Literal::highest(dtype), x.shape());
  // Negative floats count their magnitude the other way.
  const Term counted_down = pointwise(Op::Xor, bits, highest);
  const Term numbers = where(bits < 0, counted_down, bits);
  return where(unequal(wide, wide), highest, numbers);
}

}  // namespace

Terms cumsum(const Terms& operands, const Attributes& attributes) {
  const Term& x = operands[0];
  return {scan(constant(x, {x.dtype(), 1}, x.shape()), x, attributes[attr::kAxis])};
}

// The first element starts the product as a term. Adding a negative zero changes nothing, not even a sign.
Terms cumprod(const Terms& operands, const Attributes& attributes) {
  const Term& x = operands[0];
  const int64_t axis = axis_of(x, attributes);
  const Term first = equal(iota(x, x.shape(), axis), 0);
  const Term factors = where(first, -0.0, x);
  return {scan(factors, where(first, x, -0.0), axis)};
}

// The running sum is kept relative to the running maximum. float64 keeps a sum of 1 and a little apart from 1.
Terms logcumsumexp(const Terms& operands, const Attributes& attributes) {
  const Term x = real(operands[0]);
  const int64_t axis = axis_of(x, attributes);
  const Term places = x.emit(Op::CumArgmax, {x}, {attr::kAxis(axis)});
  const Term peak = detach(x.emit(Op::Gather, {x, places}, {attr::kAxes({axis}), attr::kWrap(false)}));
  const Term shift = cast(where(abs(peak) < kInfinity, peak, 0), DType::Float64);
  const Term rescale = exp(cast(delay(peak, axis, -kInfinity), DType::Float64) - shift);
  const Term total = scan(rescale, exp(cast(x, DType::Float64) - shift), axis);
  return {cast(shift + log(total), operands[0].dtype())};
}

Terms cumargmin(const Terms& operands, const Attributes& attributes) {
  const Term& x = operands[0];
  return {x.emit(Op::CumArgmax, {is_floating_point(x.dtype()) ? -x : ~x}, attributes)};
}

Terms argsort(const Terms& operands, const Attributes& attributes) {
  const Term keys = ordered_integers(operands[0]);
  return {keys.emit(Op::Sort, {attributes[attr::kDescending] ? ~keys : keys},
                    {attr::kAxis(axis_of(operands[0], attributes)), attr::kSize(attributes[attr::kSize])})};
}

}  // namespace hagane::ir::expansion
