// Python's // and %, from C's division and remainder.

#include "ir/composites/expansions.h"

namespace hagane::ir::expansion {
namespace {

/// Whether truncating the quotient rounded it up, given the remainder that this left.
Term rounded_up(const Term& rest, const Term& divisor) {
  const Term inexact = unequal(rest, 0);
  const Term negative = rest < 0;
  return inexact & unequal(negative, divisor < 0);
}

/// floor(a / b) would be one too large whenever the division rounds up to a whole number. Taking the exact remainder
/// off first leaves a quotient that is within rounding of the right one.
Term floor_divide_floats(const Term& a, const Term& b) {
  const Term rest = pointwise(Op::Rem, a, b);
  const Term truncated = (a - rest) / b;
  const Term lowered = where(rounded_up(rest, b), truncated - 1, truncated);
  const Term below = floor(lowered);
  const Term go_up = lowered - below > 0.5;
  const Term nearest = where(go_up, below + 1, below);
  const Term plain = a / b;
  const Term zero = pointwise(Op::Copysign, 0, plain);
  const Term quotient = where(equal(lowered, 0), zero, nearest);
  return where(equal(b, 0), plain, quotient);
}

Term floor_divide_integers(const Term& a, const Term& b) {
  const Term truncated = a / b;
  return truncated - cast(rounded_up(a - truncated * b, b), a.dtype());
}

}  // namespace

Terms floor_divide(const Terms& operands, const Attributes& /*attributes*/) {
  const Term& a = operands[0];
  const Term& b = operands[1];
  require_type(a.origin(), "the divisor", b.type(), a.type());
  if (!is_floating_point(a.dtype())) return {floor_divide_integers(a, b)};
  const Term dividend = widen(a);
  return {cast(floor_divide_floats(dividend, widen(b)), a.dtype())};
}

Terms remainder(const Terms& operands, const Attributes& /*attributes*/) {
  require_type(operands[0].origin(), "the divisor", operands[1].type(), operands[0].type());
  const Term a = widen(operands[0]);
  const Term b = widen(operands[1]);
  const Term rest = pointwise(Op::Rem, a, b);
  const Term wrapped = rest + b;
  return {cast(where(rounded_up(rest, b), wrapped, rest), operands[0].dtype())};
}

}  // namespace hagane::ir::expansion
