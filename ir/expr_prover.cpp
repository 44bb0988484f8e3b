// Proves inequalities between Exprs by replacing atoms with their bounds, one at a time, until only symbols are left.

#include <algorithm>

#include "ir/polynomial.h"

namespace hagane::ir {
namespace {

using polynomial::add;
using polynomial::Factor;
using Kind = Atom::Kind;

/// Whatever holds variables goes first, so that the sizes in their extents can still cancel.
Factor next_to_eliminate(const Expr& expr) {
  const auto urgency = [](const Factor& atom) { return std::tuple(atom->has_variables, atom->kind, atom->id); };
  Factor best;
  for (const Monomial& monomial : expr.monomials()) {
    for (const Factor& factor : monomial.factors) {
      if (factor->kind != Kind::Symbol && (!best || urgency(best) < urgency(factor))) best = factor;
    }
  }
  return best;
}

/// An upper bound with every variable at its last value, if that is where `expr` is greatest.
std::optional<Expr> at_last_values(const Expr& expr) {
  for (const Monomial& monomial : expr.monomials()) {
    const auto grows = [](const Factor& atom) {
      return atom->range.low >= 0 && (atom->is_leaf() || !atom->has_variables);
    };
    const bool varies = std::ranges::any_of(monomial.factors, &Atom::has_variables);
    if (varies && (monomial.coefficient < 0 || !std::ranges::all_of(monomial.factors, grows))) return std::nullopt;
  }
  return substitute(expr, [](const Atom& leaf) {
    return leaf.kind == Kind::Variable ? std::optional(add(leaf.left, -1)) : std::nullopt;
  });
}

class Prover {
 public:
  bool non_negative(const Expr& expr) {
    const Range range = expr.range();
    if (range.low >= 0) return true;
    if (range.high < 0 || --fuel_ < 0) return false;
    const Factor atom = next_to_eliminate(expr);
    if (!atom) return false;

    const auto [slope, rest] = polynomial::divide(expr, Expr(atom));
    const Line line = {slope, rest};
    if (non_negative(slope)) return holds_at_least(*atom, line);
    if (non_negative(slope * -1)) return holds_at_most(*atom, line);
    return (atom->kind == Kind::Min || atom->kind == Kind::Max) && holds_at_both(*atom, line);
  }

 private:
  /// The expression, as slope * atom + rest.
  struct Line {
    Expr slope;
    Expr rest;
  };

  bool holds_at(const Expr& value, const Line& line) { return non_negative(add(line.slope * value, line.rest)); }
  bool holds_at_both(const Atom& atom, const Line& line) {
    return holds_at(atom.left, line) && holds_at(atom.right, line);
  }
  bool holds_at_either(const Atom& atom, const Line& line) {
    return holds_at(atom.left, line) || holds_at(atom.right, line);
  }

  /// With the atom at the fraction numerator / divisor. The expression is an integer, so above -1 is enough.
  bool holds_at_fraction(const Expr& numerator, const Expr& divisor, const Line& line) {
    return non_negative(add(add(line.slope * numerator, add(line.rest, 1) * divisor), -1));
  }

  bool holds_at_least(const Atom& atom, const Line& line) {
    switch (atom.kind) {
      case Kind::Min: return holds_at_both(atom, line);
      case Kind::Max: return holds_at_either(atom, line);
      case Kind::FloorDiv:
        return (non_negative(atom.left) && holds_at(0, line)) ||
               holds_at_fraction(add(add(atom.left, 1), atom.right, -1), atom.right, line);
      default: return holds_at(0, line);
    }
  }

  bool holds_at_most(const Atom& atom, const Line& line) {
    switch (atom.kind) {
      case Kind::Min: return holds_at_either(atom, line);
      case Kind::Max: return holds_at_both(atom, line);
      case Kind::Mod: return holds_at(add(atom.right, -1), line);
      case Kind::FloorDiv: {
        const auto last = atom.left.has_variables() ? at_last_values(atom.left) : std::nullopt;
        return (last && holds_at(floor_div(*last, atom.right), line)) || holds_at_fraction(atom.left, atom.right, line);
      }
      default: return holds_at(add(atom.left, -1), line);
    }
  }

  int fuel_ = 100;  // alternatives multiply, and failing to prove is always safe
};

}  // namespace

bool prove_le(const Expr& a, const Expr& b) {
  if (a.range().high <= b.range().low && (a.is_constant() || b.is_constant())) return true;
  try {
    return Prover().non_negative(add(b, a, -1));
  } catch (const Error&) {
    return false;  // a bound overflowed
  }
}

}  // namespace hagane::ir
