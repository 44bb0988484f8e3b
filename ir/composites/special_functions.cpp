// The long tail of pointwise math. Each form avoids cancellation, so that the error stays relative near the function's
// zeros, and overflows only where the result does.

#include <array>
#include <numbers>

#include "ir/composites/expansions.h"

namespace hagane::ir::expansion {
namespace {

using std::numbers::ln2;
using std::numbers::pi;

/// From here on, 1 is lost beside a float64's square, and e^-x beside e^x.
constexpr double kHuge = 0x1p28;
constexpr double kSaturated = 22;

template <class Formula>
Terms unary(const Terms& operands, const Formula& formula) {
  return {cast(formula(real(operands[0])), operands[0].dtype())};
}

/// An odd function, from its formula for x >= 0.
template <class Formula>
Terms odd(const Terms& operands, const Formula& formula) {
  return unary(operands, [&](const Term& x) { return pointwise(Op::Copysign, formula(abs(x)), x); });
}

Term atan2(const TermOrNumber& y, const TermOrNumber& x) { return pointwise(Op::Atan2, y, x); }

/// sqrt(1 - x^2)
Term other_leg(const Term& x) {
  const Term below = 1 - x;
  return sqrt(below * (1 + x));
}

/// e^x / 2, which is finite a little longer than e^x.
Term half_exp(const Term& x) {
  const Term root = exp(x * 0.5);
  return root * 0.5 * root;
}

/// For x in [0, 1]: Winitzki's approximation, good to 0.2%, then Halley's method, which triples the digits each step.
Term inverse_erf(const Term& x, int steps) {
  constexpr double kShape = 0.147;
  const Term complement = 1 - x;
  const Term logarithm = log(complement * (1 + x));
  const Term middle = 2 / (pi * kShape) + logarithm * 0.5;
  const Term gap = abs(logarithm) / kShape;
  Term y = sqrt(gap / (sqrt(middle * middle + gap) + middle));
  const Term central = x < 0.5;
  for (int step = 0; step < steps; ++step) {
    const Term in_tail = complement - y.emit(Op::Erfc, {y});
    const Term excess = where(central, erf(y) - x, in_tail);
    const Term newton = excess * (0.5 / std::numbers::inv_sqrtpi * exp(y * y));
    y = y - newton / (1 + y * newton);
  }
  return where(equal(x, 1), kInfinity, y);
}

/// For x >= 0: the asymptotic series at x + 10, brought down by digamma(x + 1) = digamma(x) + 1 / x.
Term digamma_of_positive(const Term& x) {
  constexpr int kShift = 10;
  constexpr std::array kBernoulliOverIndex = {1.0 / 12,  -691.0 / 32760, 1.0 / 132, -1.0 / 240,
                                              1.0 / 252, -1.0 / 120,     1.0 / 12};
  const Term shifted = x + kShift;
  const Term inverse = 1 / shifted;
  const Term square = inverse * inverse;
  Term excess = zeros_like(x);
  for (const double coefficient : kBernoulliOverIndex) excess = (excess + coefficient) * square;
  excess = excess + inverse * 0.5;
  for (int k = kShift - 1; k > 0; --k) excess = excess + 1 / (x + k);
  excess = excess + 1 / x;
  return log(shifted) - excess;
}

}  // namespace

Terms tan(const Terms& operands, const Attributes& /*attributes*/) {
  return unary(operands, [](const Term& x) {
    const Term sine = sin(x);
    return sine / cos(x);
  });
}

Terms asin(const Terms& operands, const Attributes& /*attributes*/) {
  return unary(operands, [](const Term& x) { return atan2(x, other_leg(x)); });
}

Terms acos(const Terms& operands, const Attributes& /*attributes*/) {
  return unary(operands, [](const Term& x) { return atan2(other_leg(x), x); });
}

Terms atan(const Terms& operands, const Attributes& /*attributes*/) {
  return unary(operands, [](const Term& x) { return atan2(x, 1); });
}

Terms sinh(const Terms& operands, const Attributes& /*attributes*/) {
  return odd(operands, [](const Term& x) {
    const Term grown = expm1(x);
    const Term moderate = (grown + grown / (grown + 1)) * 0.5;
    const Term large = half_exp(x);
    return where(x < kSaturated, moderate, large);
  });
}

Terms cosh(const Terms& operands, const Attributes& /*attributes*/) {
  return unary(operands, [](const Term& x) {
    const Term magnitude = abs(x);
    const Term grown = exp(magnitude);
    const Term moderate = (grown + 1 / grown) * 0.5;
    const Term large = half_exp(magnitude);
    return where(magnitude < kSaturated, moderate, large);
  });
}

Terms asinh(const Terms& operands, const Attributes& /*attributes*/) {
  return odd(operands, [](const Term& x) {
    const Term square = x * x;
    const Term moderate = log1p(x + square / (1 + sqrt(1 + square)));
    const Term large = log(x) + ln2;
    return where(x < kHuge, moderate, large);
  });
}

Terms acosh(const Terms& operands, const Attributes& /*attributes*/) {
  return unary(operands, [](const Term& x) {
    const Term above = x - 1;
    const Term root = sqrt(above);
    const Term moderate = log1p(above + root * sqrt(x + 1));
    const Term large = log(x) + ln2;
    return where(x < kHuge, moderate, large);
  });
}

Terms atanh(const Terms& operands, const Attributes& /*attributes*/) {
  return odd(operands, [](const Term& x) {
    const Term twice = x + x;
    // Far above 1 the ratio tends to -2, whose log1p is NaN as it should be.
    return log1p(twice / (1 - x)) * 0.5;
  });
}

Terms erfinv(const Terms& operands, const Attributes& /*attributes*/) {
  return odd(operands, [](const Term& x) {
    return cast(inverse_erf(cast(x, DType::Float64), x.dtype() == DType::Float64 ? 3 : 2), x.dtype());
  });
}

// digamma(x) = digamma(1 - x) - pi cot(pi x). The branch that is not taken gets a harmless argument, so that the
// expansion's derivative is the trigamma function.
Terms digamma(const Terms& operands, const Attributes& /*attributes*/) {
  return unary(operands, [](const Term& narrow) {
    const Term x = cast(narrow, DType::Float64);
    const Term negative = x < 0;
    const Term angle = pi * where(negative, x - x.emit(Op::Round, {x}), 0.5);
    const Term cosine = pi * cos(angle);
    const Term cotangent = cosine / sin(angle);
    const Term reflection = where(equal(angle, 0), std::numeric_limits<double>::quiet_NaN(), cotangent);
    const Term direct = digamma_of_positive(where(negative, 1 - x, x));
    return where(negative, direct - reflection, direct);
  });
}

// Floats of one sign are in the order of their bits.
Terms nextafter(const Terms& operands, const Attributes& /*attributes*/) {
  const Term& x = operands[0];
  const Term& goal = operands[1];
  require_floats(x.origin(), x.type());
  require_type(x.origin(), "the direction", goal.type(), x.type());
  const auto as = [](const Term& term, DType dtype) { return term.emit(Op::Bitcast, {term}, {attr::kDType(dtype)}); };
  const DType integer = is_half(x.dtype()) ? DType::Int16 : x.dtype() == DType::Float32 ? DType::Int32 : DType::Int64;
  const Term zero = equal(x, 0);
  const Term bits = as(where(zero, pointwise(Op::Copysign, 0, goal), x), integer);
  const Term rises = x < goal;
  const Term outwards = zero | equal(rises, x > 0);
  const Term further = bits + 1;
  const Term moved = as(where(outwards, further, bits - 1), x.dtype());
  const Term differ = rises | (goal < x);
  const Term unmoved = where(equal(x, x), goal, x);
  return {where(differ, moved, unmoved)};
}

}  // namespace hagane::ir::expansion
