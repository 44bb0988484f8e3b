// Pointwise ops of one tensor.

#include <hagane/ops.h>

#include <limits>
#include <numbers>

#include "frontend/ops/promotion.h"

namespace hagane {
namespace {

using namespace detail;
using ir::Op;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Tensor primitive(std::string_view name, Location where, Op op, const Tensor& x) {
  const OpScope scope(name, where);
  return record_pointwise(op, {x});
}

Tensor real_primitive(std::string_view name, Location where, Op op, const Tensor& x) {
  const OpScope scope(name, where);
  return record_pointwise(op, {cast(x, real_dtype(x.dtype()))});
}

/// A real function of several steps, rounded to 16 bits only at its end.
Tensor real_formula(std::string_view name, Location where, const Tensor& x, Tensor (*formula)(const Tensor&)) {
  const OpScope scope(name, where);
  const DType dtype = real_dtype(x.dtype());
  return cast(formula(cast(x, ir::compute_dtype(dtype))), dtype);
}

Tensor rounding(std::string_view name, Location where, Op op, const Tensor& x) {
  const OpScope scope(name, where);
  return ir::is_integer(x.dtype()) ? x.clone() : record_pointwise(op, {x});
}

/// Working in float64 keeps the logarithms of the base's powers whole.
Tensor logarithm(const Tensor& x, double log_of_base) { return log(cast(x, DType::Float64)) / log_of_base; }

/// The cosine of the angle whose sine is `x`. Factored, it stays accurate near 1.
Tensor other_leg(const Tensor& x) { return sqrt((1 - x) * (1 + x)); }

}  // namespace

Tensor neg(const Tensor& input, Location where) { return primitive("neg", where, Op::Neg, input); }
Tensor abs(const Tensor& input, Location where) { return primitive("abs", where, Op::Abs, input); }
Tensor relu(const Tensor& input, Location where) { return primitive("relu", where, Op::Relu, input); }
Tensor bitwise_not(const Tensor& input, Location where) { return primitive("bitwise_not", where, Op::Not, input); }

Tensor floor(const Tensor& input, Location where) { return rounding("floor", where, Op::Floor, input); }
Tensor ceil(const Tensor& input, Location where) { return rounding("ceil", where, Op::Ceil, input); }
Tensor trunc(const Tensor& input, Location where) { return rounding("trunc", where, Op::Trunc, input); }
Tensor round(const Tensor& input, Location where) { return rounding("round", where, Op::Round, input); }

Tensor sqrt(const Tensor& input, Location where) { return real_primitive("sqrt", where, Op::Sqrt, input); }
Tensor exp(const Tensor& input, Location where) { return real_primitive("exp", where, Op::Exp, input); }
Tensor expm1(const Tensor& input, Location where) { return real_primitive("expm1", where, Op::Expm1, input); }
Tensor log(const Tensor& input, Location where) { return real_primitive("log", where, Op::Log, input); }
Tensor log1p(const Tensor& input, Location where) { return real_primitive("log1p", where, Op::Log1p, input); }
Tensor erf(const Tensor& input, Location where) { return real_primitive("erf", where, Op::Erf, input); }
Tensor sin(const Tensor& input, Location where) { return real_primitive("sin", where, Op::Sin, input); }
Tensor cos(const Tensor& input, Location where) { return real_primitive("cos", where, Op::Cos, input); }
Tensor tanh(const Tensor& input, Location where) { return real_primitive("tanh", where, Op::Tanh, input); }
Tensor sigmoid(const Tensor& input, Location where) { return real_primitive("sigmoid", where, Op::Sigmoid, input); }

Tensor reciprocal(const Tensor& input, Location where) {
  return real_formula("reciprocal", where, input, [](const Tensor& x) { return 1 / x; });
}

Tensor rsqrt(const Tensor& input, Location where) {
  return real_formula("rsqrt", where, input, [](const Tensor& x) { return 1 / sqrt(x); });
}

Tensor log2(const Tensor& input, Location where) {
  return real_formula("log2", where, input, [](const Tensor& x) { return logarithm(x, std::numbers::ln2); });
}

Tensor log10(const Tensor& input, Location where) {
  return real_formula("log10", where, input, [](const Tensor& x) { return logarithm(x, std::numbers::ln10); });
}

Tensor tan(const Tensor& input, Location where) {
  return real_formula("tan", where, input, [](const Tensor& x) { return sin(x) / cos(x); });
}

Tensor asin(const Tensor& input, Location where) {
  return real_formula("asin", where, input, [](const Tensor& x) { return atan2(x, other_leg(x)); });
}

Tensor acos(const Tensor& input, Location where) {
  return real_formula("acos", where, input, [](const Tensor& x) { return atan2(other_leg(x), x); });
}

Tensor atan(const Tensor& input, Location where) {
  return real_formula("atan", where, input, [](const Tensor& x) { return atan2(x, 1); });
}

Tensor square(const Tensor& input, Location where) {
  const OpScope scope("square", where);
  return pow(input, 2);
}

Tensor frac(const Tensor& input, Location where) {
  const OpScope scope("frac", where);
  require_floats(input);
  return input - trunc(input);
}

Tensor sign(const Tensor& input, Location where) {
  const OpScope scope("sign", where);
  if (input.dtype() == DType::Bool) return input.clone();
  return cast(input > 0, input.dtype()) - cast(input < 0, input.dtype());
}

Tensor logical_not(const Tensor& input, Location where) {
  const OpScope scope("logical_not", where);
  return ~cast(input, DType::Bool);
}

Tensor isnan(const Tensor& input, Location where) {
  const OpScope scope("isnan", where);
  return ne(input, input);
}

Tensor isinf(const Tensor& input, Location where) {
  const OpScope scope("isinf", where);
  return abs(cast(input, real_dtype(input.dtype()))) == kInfinity;
}

Tensor isfinite(const Tensor& input, Location where) {
  const OpScope scope("isfinite", where);
  return abs(cast(input, real_dtype(input.dtype()))) < kInfinity;
}

}  // namespace hagane
