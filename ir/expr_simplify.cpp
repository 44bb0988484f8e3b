// The constructors of Expr's atoms, and sums, each with the rules that simplify it.

#include <algorithm>
#include <limits>

#include "ir/polynomial.h"

namespace hagane::ir {
namespace {

using polynomial::add;
using polynomial::Division;
using polynomial::Factor;
using polynomial::make_atom;
using Kind = Atom::Kind;

constexpr int64_t kInfinity = std::numeric_limits<int64_t>::max();
constexpr int64_t kMinusInfinity = std::numeric_limits<int64_t>::min();

bool is_below(const Expr& expr, const Expr& limit) { return prove_le(0, expr) && prove_lt(expr, limit); }

/// Whether there is anything to divide by. Otherwise quotient and remainder are taken to be zero.
bool is_divisor(const Expr& divisor) {
  if (divisor.range().high < 0) fail({}, "cannot divide a size by the negative number {}", divisor);
  return divisor != 0;
}

/// Like polynomial::divide, but borrows one divisor rather than leave a negative constant. What is left has to split
/// into itself, or (n - 1) / (2 * n) would take another form each time that it is printed and parsed.
Division split(const Expr& a, const Expr& divisor) {
  Division division = polynomial::divide(a, divisor);
  if (division.remainder.constant() >= 0) return division;
  const Expr raised = add(division.remainder, divisor);
  if (polynomial::divide(raised, divisor).quotient != 1 && !is_below(raised, divisor)) return division;
  return {add(division.quotient, -1), raised};
}

/// a = unit * high + low with low in [0, unit), and divisor = unit * rest.
struct Digits {
  Expr unit;
  Expr high;
  Expr low;
  Expr rest;
};

std::optional<Digits> find_digits(const Expr& a, const Expr& divisor) {
  std::vector<Expr> units;
  for (const Monomial& monomial : a.monomials()) {
    units.push_back(polynomial::common_factor(monomial, divisor));
    for (const Factor& factor : monomial.factors) {
      if (factor->has_variables && !divisor.is_constant())
        units.push_back(polynomial::divide(a, Expr(factor)).quotient);
    }
  }
  for (const Expr& unit : units) {
    if (unit == 1 || unit == divisor || unit.has_variables() || !prove_le(0, unit)) continue;
    const auto rest = divide_exactly(divisor, unit);
    if (!rest) continue;
    const auto [high, low] = split(a, unit);
    if (is_below(low, unit)) return Digits{unit, high, low, *rest};
  }
  return std::nullopt;
}

Range quotient_range(const Expr& a, const Expr& divisor) {
  const auto [low, high] = a.range();
  if (!divisor.is_constant()) return {std::min<int64_t>(low, 0), std::max<int64_t>(high, 0)};
  const auto divide = [&](int64_t bound) {
    return bound == kInfinity || bound == kMinusInfinity ? bound
                                                         : polynomial::divide(bound, divisor).quotient.constant();
  };
  return {divide(low), divide(high)};
}

/// Under mod d, c * (x mod m) is c * x whenever d divides c * m.
Expr without_inner_mods(const Expr& a, const Expr& divisor) {
  Expr result = a;
  for (const Monomial& monomial : a.monomials()) {
    const Factor& last = monomial.factors.back();
    if (last->kind != Kind::Mod) continue;
    const Expr whole(0, {monomial});
    const Expr scale = polynomial::divide(whole, Expr(last)).quotient;
    if (divide_exactly(scale * last->right, divisor)) result = add(add(result, whole, -1), scale * last->left);
  }
  return result;
}

int count_divisions(const Expr& expr) {
  int count = 0;
  for (const Monomial& monomial : expr.monomials()) {
    for (const Factor& factor : monomial.factors) {
      if (!factor->is_leaf()) count += 1 + count_divisions(factor->left);
    }
  }
  return count;
}

/// Puts (x / d) * d + x mod d back together, which is what undoes a reshape.
std::optional<Expr> rejoin(const Expr& sum) {
  const auto is_quotient = [](const Monomial& monomial) {
    return std::ranges::any_of(monomial.factors, [](const Factor& atom) { return atom->kind == Kind::FloorDiv; });
  };
  if (std::ranges::none_of(sum.monomials(), is_quotient)) return std::nullopt;
  for (const Monomial& monomial : sum.monomials()) {
    for (const Factor& atom : monomial.factors) {
      if (atom->kind != Kind::Mod) continue;
      const auto [scale, rest] = polynomial::divide(sum, Expr(atom));
      Expr joined = add(rest, scale * add(atom->left, atom->right * floor_div(atom->left, atom->right), -1));
      if (count_divisions(joined) < count_divisions(sum) - 1) return joined;
    }
  }
  return std::nullopt;
}

Expr rejoined(Expr sum) {
  while (auto joined = rejoin(sum)) sum = std::move(*joined);
  return sum;
}

/// Orders the operands, so that min(a, b) and min(b, a) are one atom.
Expr extremum(Kind kind, const Expr& a, const Expr& b, Range range) {
  const bool swapped = std::pair(b.is_constant(), b.hash()) < std::pair(a.is_constant(), a.hash());
  return swapped ? make_atom(kind, 0, b, a, range) : make_atom(kind, 0, a, b, range);
}

}  // namespace

Expr Expr::symbol(int id) { return make_atom(Kind::Symbol, id, 0, 0, {0, kInfinity}); }

Expr Expr::variable(int id, Expr extent) {
  if (extent.is_constant() && extent.constant() <= 1) return 0;
  const int64_t most = std::max<int64_t>(extent.range().high, 1);
  return make_atom(Kind::Variable, id, std::move(extent), 0, {0, most == kInfinity ? most : most - 1});
}

Expr operator+(const Expr& a, const Expr& b) { return rejoined(add(a, b)); }
Expr operator-(const Expr& a, const Expr& b) { return rejoined(add(a, b, -1)); }
Expr operator-(const Expr& a) { return a * -1; }

std::optional<Expr> divide_exactly(const Expr& a, const Expr& divisor) {
  if (divisor == 0) return std::nullopt;
  if (divisor.is_constant() && divisor.constant() < 0) return divide_exactly(-a, -divisor);
  auto [quotient, remainder] = polynomial::divide(a, divisor);
  return remainder == 0 ? std::optional(std::move(quotient)) : std::nullopt;
}

Expr floor_div(const Expr& a, const Expr& divisor) {
  if (!is_divisor(divisor)) return 0;
  const auto [quotient, remainder] = split(a, divisor);
  if (is_below(remainder, divisor)) return quotient;
  if (const auto digits = find_digits(remainder, divisor)) return quotient + floor_div(digits->high, digits->rest);
  if (const Atom* inner = remainder.as_atom()) {
    if (inner->kind == Kind::FloorDiv) return quotient + floor_div(inner->left, inner->right * divisor);
    const auto rest = inner->kind == Kind::Mod ? divide_exactly(inner->right, divisor) : std::nullopt;
    if (rest) return quotient + mod(floor_div(inner->left, divisor), *rest);
  }
  const Range range = quotient_range(remainder, divisor);
  if (range.low == range.high) return quotient + range.low;
  return add(quotient, make_atom(Kind::FloorDiv, 0, remainder, divisor, range));
}

Expr ceil_div(const Expr& a, const Expr& divisor) { return floor_div(a + divisor - 1, divisor); }

Expr mod(const Expr& a, const Expr& divisor) {
  if (!is_divisor(divisor)) return 0;
  Expr remainder = split(a, divisor).remainder;
  if (is_below(remainder, divisor)) return remainder;
  if (const Expr plain = without_inner_mods(remainder, divisor); plain != remainder) return mod(plain, divisor);
  if (const auto digits = find_digits(remainder, divisor)) {
    return add(digits->unit * mod(digits->high, digits->rest), digits->low);
  }
  const int64_t most = divisor.range().high;
  return make_atom(Kind::Mod, 0, remainder, divisor, {0, most == kInfinity ? most : most - 1});
}

Expr min(const Expr& a, const Expr& b) {
  if (prove_le(a, b)) return a;
  if (prove_le(b, a)) return b;
  return extremum(Kind::Min, a, b, {std::min(a.range().low, b.range().low), std::min(a.range().high, b.range().high)});
}

Expr max(const Expr& a, const Expr& b) {
  if (prove_le(a, b)) return b;
  if (prove_le(b, a)) return a;
  return extremum(Kind::Max, a, b, {std::max(a.range().low, b.range().low), std::max(a.range().high, b.range().high)});
}

}  // namespace hagane::ir
