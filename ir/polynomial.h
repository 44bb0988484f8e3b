#pragma once

#include <compare>

#include "ir/expr.h"

/// Arithmetic on an Expr as a plain polynomial in its atoms: what the simplifier and the prover are built from.
namespace hagane::ir::polynomial {

using Factor = std::shared_ptr<const Atom>;

/// The atom as it stands, not simplified.
Expr make_atom(Atom::Kind kind, int id, Expr left, Expr right, Range range);

std::strong_ordering compare(const Atom& a, const Atom& b);

/// a + scale * b, without looking for quotients and remainders that belong together.
Expr add(const Expr& a, const Expr& b, int64_t scale = 1);

struct Division {
  Expr quotient;
  Expr remainder;
};

/// Moves into the quotient whatever the divisor's leading monomial divides. A constant divisor leaves the constant
/// part of the remainder in [0, divisor).
Division divide(const Expr& a, const Expr& divisor);

/// The greatest monomial that divides both `a` and every part of `b`.
Expr common_factor(const Monomial& a, const Expr& b);

}  // namespace hagane::ir::polynomial
