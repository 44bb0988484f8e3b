// Arithmetic, comparison and logic: pointwise ops that promote their operands to one dtype.

#include <hagane/ops.h>

#include "frontend/ops/autocast.h"
#include "frontend/ops/promotion.h"

namespace hagane {
namespace {

using namespace detail;
using ir::Op;

Tensor apply(Op op, const Operand& a, const Operand& b, DType dtype) {
  return record_pointwise(op, {to_tensor(a, dtype), to_tensor(b, dtype)});
}

Tensor promoted(std::string_view name, Location where, Op op, const Operand& a, const Operand& b) {
  const OpScope scope(name, where);
  return apply(op, a, b, result_type({a, b}));
}

Tensor real(std::string_view name, Location where, Op op, const Operand& a, const Operand& b) {
  const OpScope scope(name, where);
  return apply(op, a, b, real_dtype(result_type({a, b})));
}

Tensor logical(std::string_view name, Location where, Op op, const Operand& a, const Operand& b) {
  const OpScope scope(name, where);
  return apply(op, a, b, DType::Bool);
}

bool is_single(const Operand& operand) { return !operand.is_tensor() || operand.tensor().dim() == 0; }

/// Eager PyTorch does not round a single multiplier or divisor to 16 bits first, though it does an addend.
Tensor scale(Op op, const Operand& a, const Operand& factor, DType dtype) {
  if (!is_single(factor)) return apply(op, a, factor, dtype);
  return cast(apply(op, to_tensor(a, dtype), factor, ir::compute_dtype(dtype)), dtype);
}

DType dtype_of_operand(const Operand& operand) {
  return operand.is_tensor() ? operand.tensor().dtype() : operand.scalar().dtype();
}

DType difference_type(const Operand& a, const Operand& b) {
  if (dtype_of_operand(a) == DType::Bool || dtype_of_operand(b) == DType::Bool) {
    fail("cannot subtract with bools ({} - {}): use ^ or ~", dtype_of_operand(a), dtype_of_operand(b));
  }
  return result_type({a, b});
}

/// The `alpha` or `value` of an op whose result has `dtype`.
void require_coefficient(const Operand& coefficient, DType dtype) {
  if (!is_single(coefficient)) fail("the factor must have no dimensions, but is {}", describe(coefficient.tensor()));
  if (is_floating_point(dtype_of_operand(coefficient)) && !is_floating_point(dtype)) {
    fail("the factor must be an integer, since the result is {}", dtype);
  }
}

Tensor add_multiple(Op op, const Operand& a, const Operand& b, const Operand& alpha, DType dtype) {
  require_coefficient(alpha, dtype);
  const auto wide = [&](const Operand& operand) { return widen(to_tensor(operand, dtype)); };
  const Tensor multiple = wide(b) * wide(alpha);
  return cast(op == Op::Add ? wide(a) + multiple : wide(a) - multiple, dtype);
}

Tensor add_combination(Op op, const Tensor& input, const Tensor& a, const Tensor& b, const Operand& value) {
  const DType dtype = result_type({input, a, b});
  require_coefficient(value, dtype);
  const DType wide = ir::compute_dtype(dtype);
  const Tensor term = apply(op, apply(Op::Mul, value, cast(a, dtype), wide), cast(b, dtype), wide);
  return cast(apply(Op::Add, cast(input, dtype), term, wide), dtype);
}

/// The powers that eager PyTorch computes without `pow`. They differ from it at zeros and infinities.
Tensor simple_power(const Tensor& x, double exponent) {
  if (exponent == 1) return x.clone();
  if (exponent == 2) return x * x;
  if (exponent == 3) return x * x * x;
  if (exponent == 0.5) return sqrt(x);
  if (exponent == -0.5) return rsqrt(x);
  if (exponent == -1) return reciprocal(x);
  if (exponent == -2) return reciprocal(x * x);
  return {};
}

/// Unlike `maximum` and `minimum`, these pass over a NaN.
Tensor numeric_extreme(std::string_view name, Location where, bool largest, const Operand& input,
                       const Operand& other) {
  const OpScope scope(name, where);
  const DType dtype = result_type({input, other});
  const Tensor a = to_tensor(input, dtype);
  const Tensor b = to_tensor(other, dtype);
  return hagane::where((largest ? a >= b : a <= b) | isnan(b), a, b);
}

}  // namespace

Tensor add(const Operand& input, const Operand& other, Location where) {
  const OpScope scope("add", where);
  const DType dtype = result_type({input, other});
  return apply(dtype == DType::Bool ? Op::Or : Op::Add, input, other, dtype);
}

Tensor add(const Operand& input, const Operand& other, const Operand& alpha, Location where) {
  const OpScope scope("add", where);
  return add_multiple(Op::Add, input, other, alpha, result_type({input, other}));
}

Tensor sub(const Operand& input, const Operand& other, Location where) {
  const OpScope scope("sub", where);
  return apply(Op::Sub, input, other, difference_type(input, other));
}

Tensor sub(const Operand& input, const Operand& other, const Operand& alpha, Location where) {
  const OpScope scope("sub", where);
  return add_multiple(Op::Sub, input, other, alpha, difference_type(input, other));
}

Tensor mul(const Operand& input, const Operand& other, Location where) {
  const OpScope scope("mul", where);
  const DType dtype = result_type({input, other});
  const Op op = dtype == DType::Bool ? Op::And : Op::Mul;
  return input.is_tensor() ? scale(op, input, other, dtype) : scale(op, other, input, dtype);
}

Tensor div(const Operand& input, const Operand& other, Location where) {
  const OpScope scope("div", where);
  return scale(Op::Div, input, other, real_dtype(result_type({input, other})));
}

Tensor div(const Operand& input, const Operand& other, std::string_view rounding_mode, Location where) {
  const OpScope scope("div", where);
  if (rounding_mode == "floor") return floor_divide(input, other);
  if (rounding_mode != "trunc") fail(R"(rounding_mode must be "trunc" or "floor", not "{}")", rounding_mode);
  const DType dtype = result_type({input, other});
  const DType exact = is_single(other) ? ir::compute_dtype(dtype) : dtype;
  return cast(trunc(apply(Op::Div, to_tensor(input, dtype), other, exact)), dtype);
}

Tensor floor_divide(const Operand& input, const Operand& other, Location where) {
  const OpScope scope("floor_divide", where);
  return scale(Op::FloorDivide, input, other, result_type({input, other}));
}

Tensor addcmul(const Tensor& input, const Tensor& tensor1, const Tensor& tensor2, const Operand& value,
               Location where) {
  const OpScope scope("addcmul", where);
  return add_combination(Op::Mul, input, tensor1, tensor2, value);
}

Tensor addcdiv(const Tensor& input, const Tensor& tensor1, const Tensor& tensor2, const Operand& value,
               Location where) {
  const OpScope scope("addcdiv", where);
  if (!is_floating_point(tensor1.dtype())) require_floats(tensor2);
  return add_combination(Op::Div, input, tensor1, tensor2, value);
}

Tensor pow(const Operand& input, const Operand& other, Location where) {
  const OpScope scope("pow", where);
  const auto widened = [](const Operand& operand) {
    return operand.is_tensor() ? autocast_operand("pow", operand.tensor()) : Tensor();
  };
  const auto [base, power_of] = std::array{widened(input), widened(other)};
  const DType dtype =
      result_type({base.defined() ? Operand(base) : input, power_of.defined() ? Operand(power_of) : other});
  const std::optional<ir::Literal> known = other.is_tensor() ? std::nullopt : known_value(other.scalar());
  if (known) {
    const double exponent = known->cast(DType::Float64).real();
    if (exponent < 0 && !is_floating_point(dtype)) fail("cannot raise integers to the negative power {}", *known);
    const Tensor power = simple_power(widen(to_tensor(input, dtype)), exponent);
    if (power.defined()) return cast(power, dtype);
  }
  return apply(Op::Pow, input, other, dtype);
}

Tensor fmax(const Operand& input, const Operand& other, Location where) {
  return numeric_extreme("fmax", where, true, input, other);
}

Tensor fmin(const Operand& input, const Operand& other, Location where) {
  return numeric_extreme("fmin", where, false, input, other);
}

Tensor xlogy(const Operand& input, const Operand& other, Location where) {
  const OpScope scope("xlogy", where);
  const DType dtype = real_dtype(result_type({input, other}));
  const Tensor x = widen(to_tensor(input, dtype));
  const Tensor y = widen(to_tensor(other, dtype));
  return cast(x * log(hagane::where((x == 0) & ((y <= 0) | isinf(y)), 1, y)), dtype);
}

Tensor logaddexp(const Operand& input, const Operand& other, Location where) {
  const OpScope scope("logaddexp", where);
  const DType dtype = real_dtype(result_type({input, other}));
  const Tensor a = widen(to_tensor(input, dtype));
  const Tensor b = widen(to_tensor(other, dtype));
  const Tensor distance = hagane::where(isinf(a) & (a == b), 0, abs(a - b));
  return cast(maximum(a, b) + log1p(exp(-distance)), dtype);
}

// The ops that are one node: (name, how its operands are converted, the node).
#define HAGANE_DEFINE(name, rule, op)                                       \
  Tensor name(const Operand& input, const Operand& other, Location where) { \
    return rule(#name, where, op, input, other);                            \
  }
HAGANE_DEFINE(remainder, promoted, Op::Remainder)
HAGANE_DEFINE(fmod, promoted, Op::Rem)
HAGANE_DEFINE(maximum, promoted, Op::Maximum)
HAGANE_DEFINE(minimum, promoted, Op::Minimum)
HAGANE_DEFINE(atan2, real, Op::Atan2)
HAGANE_DEFINE(hypot, real, Op::Hypot)
HAGANE_DEFINE(nextafter, real, Op::NextAfter)
HAGANE_DEFINE(gcd, promoted, Op::Gcd)
HAGANE_DEFINE(copysign, real, Op::Copysign)
HAGANE_DEFINE(eq, promoted, Op::Eq)
HAGANE_DEFINE(ne, promoted, Op::Ne)
HAGANE_DEFINE(lt, promoted, Op::Lt)
HAGANE_DEFINE(le, promoted, Op::Le)
HAGANE_DEFINE(logical_and, logical, Op::And)
HAGANE_DEFINE(logical_or, logical, Op::Or)
HAGANE_DEFINE(logical_xor, logical, Op::Xor)
HAGANE_DEFINE(bitwise_and, promoted, Op::And)
HAGANE_DEFINE(bitwise_or, promoted, Op::Or)
HAGANE_DEFINE(bitwise_xor, promoted, Op::Xor)
HAGANE_DEFINE(bitwise_left_shift, promoted, Op::Shl)
HAGANE_DEFINE(bitwise_right_shift, promoted, Op::Shr)
#undef HAGANE_DEFINE

Tensor gt(const Operand& input, const Operand& other, Location where) {
  return promoted("gt", where, Op::Lt, other, input);
}

Tensor ge(const Operand& input, const Operand& other, Location where) {
  return promoted("ge", where, Op::Le, other, input);
}

}  // namespace hagane
