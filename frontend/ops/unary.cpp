// Pointwise ops of one tensor.

#include <hagane/ops.h>

#include <limits>

#include "frontend/ops/autocast.h"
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
  return record_pointwise(op, {autocast_operand(name, cast(x, real_dtype(x.dtype())))});
}

/// A real function of several steps, rounded to 16 bits only at its end.
Tensor real_formula(std::string_view name, Location where, const Tensor& x, Tensor (*formula)(const Tensor&)) {
  const OpScope scope(name, where);
  const Tensor operand = autocast_operand(name, x);
  const DType dtype = real_dtype(operand.dtype());
  return cast(formula(cast(operand, ir::compute_dtype(dtype))), dtype);
}

Tensor rounding(std::string_view name, Location where, Op op, const Tensor& x) {
  const OpScope scope(name, where);
  return ir::is_integer(x.dtype()) ? x.clone() : record_pointwise(op, {x});
}

}  // namespace

Tensor neg(const Tensor& input, Location where) { return primitive("neg", where, Op::Neg, input); }
Tensor abs(const Tensor& input, Location where) { return primitive("abs", where, Op::Abs, input); }
Tensor relu(const Tensor& input, Location where) { return primitive("relu", where, Op::Relu, input); }
Tensor bitwise_not(const Tensor& input, Location where) { return primitive("bitwise_not", where, Op::Not, input); }

Tensor floor(const Tensor& input, Location where) { return rounding("floor", where, Op::Floor, input); }
Tensor ceil(const Tensor& input, Location where) { return rounding("ceil", where, Op::Ceil, input); }
Tensor trunc(const Tensor& input, Location where) { return rounding("trunc", where, Op::Trunc, input); }
Tensor round(const Tensor& input, Location where) { return rounding("round", where, Op::Round, input); }

#define HAGANE_DEFINE(name, op) \
  Tensor name(const Tensor& input, Location where) { return real_primitive(#name, where, Op::op, input); }
HAGANE_DEFINE(sqrt, Sqrt)
HAGANE_DEFINE(exp, Exp)
HAGANE_DEFINE(expm1, Expm1)
HAGANE_DEFINE(log, Log)
HAGANE_DEFINE(log2, Log2)
HAGANE_DEFINE(log10, Log10)
HAGANE_DEFINE(log1p, Log1p)
HAGANE_DEFINE(erf, Erf)
HAGANE_DEFINE(erfc, Erfc)
HAGANE_DEFINE(erfinv, Erfinv)
HAGANE_DEFINE(lgamma, Lgamma)
HAGANE_DEFINE(digamma, Digamma)
HAGANE_DEFINE(sin, Sin)
HAGANE_DEFINE(cos, Cos)
HAGANE_DEFINE(tan, Tan)
HAGANE_DEFINE(asin, Asin)
HAGANE_DEFINE(acos, Acos)
HAGANE_DEFINE(atan, Atan)
HAGANE_DEFINE(sinh, Sinh)
HAGANE_DEFINE(cosh, Cosh)
HAGANE_DEFINE(tanh, Tanh)
HAGANE_DEFINE(asinh, Asinh)
HAGANE_DEFINE(acosh, Acosh)
HAGANE_DEFINE(atanh, Atanh)
HAGANE_DEFINE(sigmoid, Sigmoid)
#undef HAGANE_DEFINE

Tensor reciprocal(const Tensor& input, Location where) {
  return real_formula("reciprocal", where, input, [](const Tensor& x) { return 1 / x; });
}

Tensor rsqrt(const Tensor& input, Location where) {
  return real_formula("rsqrt", where, input, [](const Tensor& x) { return 1 / sqrt(x); });
}

Tensor exp2(const Tensor& input, Location where) {
  return real_formula("exp2", where, input, [](const Tensor& x) { return pow(2, x); });
}

Tensor square(const Tensor& input, Location where) {
  const OpScope scope("square", where);
  return pow(autocast_operand("square", input), 2);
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
