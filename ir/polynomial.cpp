#include "ir/polynomial.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

#include "ir/hash.h"

namespace hagane::ir {

struct Expr::Body {
  std::vector<Monomial> monomials;
  uint64_t hash = 0;
  Range range = {0, 0};
  bool has_variables = false;
};

namespace {

using polynomial::Factor;

constexpr int64_t kInfinity = std::numeric_limits<int64_t>::max();
constexpr int64_t kMinusInfinity = std::numeric_limits<int64_t>::min();
/// Powers of a sum, as a call's sizes can make them, grow exponentially.
constexpr size_t kMostProducts = 65536;
/// So do the factors of a size that is squared again and again.
constexpr size_t kHighestDegree = 1024;

[[noreturn]] void overflow() { fail({}, "a size or an index does not fit in 64 bits"); }

int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) overflow();
  return sum;
}

int64_t checked_multiply(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) overflow();
  return product;
}

uint64_t magnitude(int64_t a) { return a < 0 ? 0 - static_cast<uint64_t>(a) : a; }

/// Adds two bounds of the same side. Whatever is not exact gives way to that side's `infinity`.
int64_t add_bounds(int64_t a, int64_t b, int64_t infinity) {
  int64_t sum = 0;
  return a == infinity || b == infinity || __builtin_add_overflow(a, b, &sum) ? infinity : sum;
}

int64_t multiply_bounds(int64_t a, int64_t b) {
  if (a == 0 || b == 0) return 0;
  int64_t product = 0;
  const bool infinite = a == kInfinity || a == kMinusInfinity || b == kInfinity || b == kMinusInfinity;
  if (!infinite && !__builtin_mul_overflow(a, b, &product)) return product;
  return (a < 0) == (b < 0) ? kInfinity : kMinusInfinity;
}

Range operator+(Range a, Range b) {
  return {add_bounds(a.low, b.low, kMinusInfinity), add_bounds(a.high, b.high, kInfinity)};
}

Range operator*(Range a, Range b) {
  const auto [low, high] = std::minmax({multiply_bounds(a.low, b.low), multiply_bounds(a.low, b.high),
                                        multiply_bounds(a.high, b.low), multiply_bounds(a.high, b.high)});
  return {low, high};
}

bool precedes(const Factor& a, const Factor& b) { return polynomial::compare(*a, *b) < 0; }

/// By degree, then lexicographically. Multiplying both sides keeps this order, which is why division ends.
std::strong_ordering compare_factors(const Monomial& a, const Monomial& b) {
  if (a.factors.size() != b.factors.size()) return a.factors.size() <=> b.factors.size();
  for (size_t i = 0; i < a.factors.size(); ++i) {
    if (const auto order = polynomial::compare(*a.factors[i], *b.factors[i]); order != 0) return order;
  }
  return std::strong_ordering::equal;
}

std::strong_ordering compare_exprs(const Expr& a, const Expr& b) {
  if (a.constant() != b.constant()) return a.constant() <=> b.constant();
  const auto left = a.monomials();
  const auto right = b.monomials();
  if (left.size() != right.size() || left.data() == right.data()) return left.size() <=> right.size();
  for (size_t i = 0; i < left.size(); ++i) {
    if (left[i].coefficient != right[i].coefficient) return left[i].coefficient <=> right[i].coefficient;
    if (const auto order = compare_factors(left[i], right[i]); order != 0) return order;
  }
  return std::strong_ordering::equal;
}

/// The monomials of `expr`, with its constant as one without factors.
std::vector<Monomial> parts(const Expr& expr) {
  std::vector<Monomial> all(expr.monomials().begin(), expr.monomials().end());
  if (expr.constant() != 0) all.push_back({expr.constant(), {}});
  return all;
}

std::optional<Monomial> divide_monomial(const Monomial& a, const Monomial& divisor) {
  if (divisor.coefficient != -1 && a.coefficient % divisor.coefficient != 0) return std::nullopt;
  if (!std::ranges::includes(a.factors, divisor.factors, precedes)) return std::nullopt;
  Monomial quotient{
      divisor.coefficient == -1 ? checked_multiply(a.coefficient, -1) : a.coefficient / divisor.coefficient, {}};
  std::ranges::set_difference(a.factors, divisor.factors, std::back_inserter(quotient.factors), precedes);
  return quotient;
}

polynomial::Division divide_by_constant(const Expr& a, int64_t divisor) {
  std::vector<Monomial> quotient;
  std::vector<Monomial> remainder;
  for (const Monomial& monomial : a.monomials()) {
    if (monomial.coefficient % divisor == 0) {
      quotient.push_back({monomial.coefficient / divisor, monomial.factors});
    } else {
      remainder.push_back(monomial);
    }
  }
  const int64_t left = a.constant() % divisor;
  return {Expr(a.constant() / divisor - (left < 0 ? 1 : 0), std::move(quotient)),
          Expr(left < 0 ? left + divisor : left, std::move(remainder))};
}

}  // namespace

Expr::Expr(const std::shared_ptr<const Atom>& atom) : Expr(0, {Monomial{1, {atom}}}) {}

Expr::Expr(int64_t constant, std::vector<Monomial> monomials) : constant_(constant) {
  for (Monomial& monomial : monomials) std::ranges::sort(monomial.factors, precedes);
  std::ranges::sort(monomials, [](const Monomial& a, const Monomial& b) { return compare_factors(a, b) < 0; });

  auto last = monomials.end();  // with factors, and not added to an earlier one
  for (auto monomial = monomials.begin(); monomial != monomials.end(); ++monomial) {
    if (monomial->factors.empty()) {
      constant_ = checked_add(constant_, std::exchange(monomial->coefficient, 0));
    } else if (last != monomials.end() && compare_factors(*last, *monomial) == 0) {
      last->coefficient = checked_add(last->coefficient, std::exchange(monomial->coefficient, 0));
    } else {
      last = monomial;
    }
  }
  std::erase_if(monomials, [](const Monomial& monomial) { return monomial.coefficient == 0; });
  if (monomials.empty()) return;

  Body body = {std::move(monomials)};
  for (const Monomial& monomial : body.monomials) {
    Range range = {monomial.coefficient, monomial.coefficient};
    body.hash = mix(body.hash, monomial.coefficient);
    for (const Factor& factor : monomial.factors) {
      range = range * factor->range;
      body.hash = mix(body.hash, factor->hash);
      body.has_variables |= factor->has_variables;
    }
    body.range = body.range + range;
  }
  body_ = std::make_shared<const Body>(std::move(body));
}

Expr Expr::with_constant(int64_t constant) const {
  Expr shifted = *this;
  shifted.constant_ = constant;
  return shifted;
}

std::span<const Monomial> Expr::monomials() const { return body_ ? body_->monomials : std::span<const Monomial>(); }

const Atom* Expr::as_atom() const {
  if (constant_ != 0 || monomials().size() != 1) return nullptr;
  const Monomial& only = monomials().front();
  return only.coefficient == 1 && only.factors.size() == 1 ? only.factors.front().get() : nullptr;
}

Range Expr::range() const { return body_ ? body_->range + Range{constant_, constant_} : Range{constant_, constant_}; }

bool Expr::has_variables() const { return body_ && body_->has_variables; }

uint64_t Expr::hash() const { return mix(body_ ? body_->hash : 0, constant_); }

bool Expr::operator==(const Expr& other) const {
  if (body_ == other.body_) return constant_ == other.constant_;
  return hash() == other.hash() && compare_exprs(*this, other) == 0;
}

Expr operator*(const Expr& a, const Expr& b) {
  if (a.is_constant() && b.is_constant()) return checked_multiply(a.constant(), b.constant());
  if (a == 1) return b;
  if (b == 1) return a;
  if (b.is_constant()) return polynomial::add(0, a, b.constant());
  if (a.is_constant()) return polynomial::add(0, b, a.constant());
  if (a.monomials().size() * b.monomials().size() > kMostProducts)
    fail({}, "a size multiplies out to more than {} terms", kMostProducts);
  if (a.monomials().back().factors.size() + b.monomials().back().factors.size() > kHighestDegree)
    fail({}, "a size is a product of more than {} others", kHighestDegree);
  std::vector<Monomial> products;
  for (const Monomial& left : parts(a)) {
    for (Monomial right : parts(b)) {
      right.coefficient = checked_multiply(left.coefficient, right.coefficient);
      right.factors.insert(right.factors.end(), left.factors.begin(), left.factors.end());
      products.push_back(std::move(right));
    }
  }
  return {0, std::move(products)};
}

namespace polynomial {

Expr make_atom(Atom::Kind kind, int id, Expr left, Expr right, Range range) {
  const uint64_t hash = mix(mix(mix(mix(0, static_cast<uint64_t>(kind)), id), left.hash()), right.hash());
  const bool has_variables = kind == Atom::Kind::Variable || left.has_variables() || right.has_variables();
  return Expr(
      std::make_shared<const Atom>(Atom{kind, id, std::move(left), std::move(right), hash, range, has_variables}));
}

std::strong_ordering compare(const Atom& a, const Atom& b) {
  if (&a == &b) return std::strong_ordering::equal;
  if (const auto order = std::tie(a.kind, a.id, a.hash) <=> std::tie(b.kind, b.id, b.hash); order != 0) return order;
  const auto order = compare_exprs(a.left, b.left);
  return order != 0 ? order : compare_exprs(a.right, b.right);
}

Expr add(const Expr& a, const Expr& b, int64_t scale) {
  const int64_t constant = checked_add(a.constant(), checked_multiply(b.constant(), scale));
  if (b.is_constant() || scale == 0) return a.with_constant(constant);
  if (a.is_constant() && scale == 1) return b.with_constant(constant);
  std::vector<Monomial> all;
  all.reserve(a.monomials().size() + b.monomials().size());
  all.assign(a.monomials().begin(), a.monomials().end());
  for (const Monomial& monomial : b.monomials()) {
    all.push_back({checked_multiply(monomial.coefficient, scale), monomial.factors});
  }
  return {constant, std::move(all)};
}

Division divide(const Expr& a, const Expr& divisor) {
  if (divisor.is_constant()) return divide_by_constant(a, divisor.constant());
  Division result = {0, a};
  while (true) {
    std::vector<Monomial> taken;
    for (const Monomial& monomial : result.remainder.monomials()) {
      if (auto part = divide_monomial(monomial, divisor.monomials().back())) taken.push_back(std::move(*part));
    }
    if (taken.empty()) return result;
    const Expr part(0, std::move(taken));
    result = {add(result.quotient, part), add(result.remainder, part * divisor, -1)};
  }
}

Expr common_factor(const Monomial& a, const Expr& b) {
  Monomial common = a;
  for (const Monomial& part : parts(b)) {
    Monomial shared{static_cast<int64_t>(std::gcd(magnitude(common.coefficient), magnitude(part.coefficient))), {}};
    std::ranges::set_intersection(common.factors, part.factors, std::back_inserter(shared.factors), precedes);
    common = std::move(shared);
  }
  return {0, {common}};
}

}  // namespace polynomial
}  // namespace hagane::ir
