// Identities of real numbers mostly fail in IEEE arithmetic: x + 0 loses the sign of -0, and x * 0 and x - x lose NaN
// and the infinities. Only those that hold for every value are here.

#include <cmath>

#include "ir/pointwise.h"
#include "passes/simplify/rules.h"

namespace hagane::passes {
namespace {

using ir::Literal;
using ir::Op;
using ir::Term;
using ir::Terms;
namespace attr = ir::attr;

bool is(const Term& x, double value) { return constant_value(x) == Literal(x.dtype(), value); }

Term fold_constants(const Term& y) {
  std::vector<Literal> values;
  for (const Term& operand : y.operands()) {
    if (operand.op() != Op::Constant) return {};
    values.push_back(operand[attr::kValue]);
  }
  const std::optional<Literal> result = apply_pointwise(y.op(), values, y.dtype());
  return result ? constant(y, *result, y.shape()) : Term();
}

/// Dividing by a power of two is multiplying by its reciprocal, if the dtype has that.
Term simplify_division(const Term& a, const Term& b) {
  if (is(b, 1)) return a;
  if (b.op() != Op::Constant || !is_floating_point(b.dtype())) return {};
  const double divisor = b[attr::kValue].real();
  int exponent = 0;
  const bool power_of_two = std::abs(std::frexp(divisor, &exponent)) == 0.5;
  return power_of_two && Literal(b.dtype(), 1 / divisor).real() * divisor == 1 ? a * (1 / divisor) : Term();
}

/// What has the square root that `pow` gives, which is positive for a negative zero or infinity.
Term radicand(const Term& x) {
  const Term unsigned_zeros = x + 0;
  return where(equal(x, -HUGE_VAL), HUGE_VAL, unsigned_zeros);
}

Term small_power(const Term& x, double exponent) {
  if (exponent == 2) return x * x;
  if (exponent == 3) return x * x * x;
  if (!is_floating_point(x.dtype())) return {};
  if (exponent == 0.5) return sqrt(radicand(x));
  if (exponent == -0.5) return 1 / sqrt(radicand(x));
  if (exponent == -1) return 1 / x;
  if (exponent == -2) return 1 / (x * x);
  return {};
}

Term simplify_power(const Term& x, const Term& exponent) {
  if (exponent.op() != Op::Constant) return {};
  const double value = exponent[attr::kValue].real();
  if (value == 0) return constant(x, {x.dtype(), 1}, x.shape());
  if (value == 1) return x;
  const Term power = small_power(widen(x), value);
  return power ? cast(power, x.dtype()) : Term();
}

Term simplify_cast(const Term& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  if (x.op() != Op::Cast) return {};
  const DType source = x.operand(0).dtype();
  const bool lossless =
      is_floating_point(source) && is_floating_point(x.dtype()) && element_size(source) < element_size(x.dtype());
  return lossless ? cast(x.operand(0), dtype) : Term();
}

Term apply_identities(const Term& y) {
  const Terms x = y.operands();
  switch (y.op()) {
    case Op::Neg:
    case Op::Not: return x[0].op() == y.op() ? x[0].operand(0) : Term();
    case Op::Cast: return simplify_cast(x[0], y.dtype());
    case Op::Bitcast: return x[0].dtype() == y.dtype() ? x[0] : Term();
    case Op::Add: return is(x[1], -0.0) ? x[0] : is(x[0], -0.0) ? x[1] : Term();
    case Op::Sub: return is(x[1], 0.0) ? x[0] : Term();
    case Op::Mul: return is(x[1], 1) ? x[0] : is(x[0], 1) ? x[1] : Term();
    case Op::Div: return simplify_division(x[0], x[1]);
    case Op::Pow: return simplify_power(x[0], x[1]);
    case Op::Select: return is(x[0], 0) ? x[2] : is(x[0], 1) || x[1].value() == x[2].value() ? x[1] : Term();
    default: return {};
  }
}

/// Works on the elements before they are repeated, so that what belongs to a row is computed once for the row.
Term move_before_broadcast(const Term& y) {
  Terms operands = y.operands();
  ir::Shape small(y.rank(), 1);
  for (const Term& operand : operands) {
    if (operand.op() == Op::Constant) continue;
    if (operand.op() != Op::Broadcast) return {};
    for (int axis = 0; axis < y.rank(); ++axis) {
      if (operand.operand(0).size(axis) != 1) small[axis] = y.size(axis);
    }
  }
  // A division by zero is no error if there turns out to be nothing to divide.
  const bool can_fail = divides_integers(y.op(), y.dtype());
  if (small == y.shape() || (can_fail && !prove_le(1, ir::element_count(y.shape())))) return {};

  for (Term& operand : operands) {
    const std::optional<Literal> value = constant_value(operand);
    operand = value ? constant(y, *value, small) : broadcast(operand.operand(0), small);
  }
  return broadcast(y.emit(y.op(), operands, y.producer().attributes), y.shape());
}

Literal identity(Op reduction, DType dtype) {
  if (reduction == Op::Amax) return Literal::lowest(dtype);
  if (reduction == Op::Amin) return Literal::highest(dtype);
  return {dtype, reduction == Op::Prod ? 1 : 0};
}

}  // namespace

Term simplify_source(const Term& y) {
  if (y.op() == Op::Size && y[attr::kSize].is_constant()) return size_value(y, y[attr::kSize], y.dtype());
  return y.op() == Op::Iota && y.size(y[attr::kAxis]) == 1 ? zeros_like(y) : Term();
}

Term simplify_pointwise(const Term& y) {
  if (const Term folded = fold_constants(y)) return folded;
  if (const Term simpler = apply_identities(y)) return simpler;
  if (const Term joined = y.op() == Op::Add ? join_padded_terms(y) : Term()) return joined;
  return move_before_broadcast(y);
}

Term simplify_reduction(const Term& y) {
  const Term x = y.operand(0);
  if (is_empty(x)) return constant(y, identity(y.op(), y.dtype()), y.shape());
  if (y.op() == Op::Matmul || x.shape() != y.shape()) return {};
  if (y.op() == Op::Argmax || y.op() == Op::Argmin) return zeros_like(y);
  return y.op() == Op::Sum ? x + 0.0 : x;  // a sum starts from 0, so that of -0 alone is 0
}

}  // namespace hagane::passes
