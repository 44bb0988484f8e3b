#include "ir/expr.h"

#include <algorithm>
#include <array>
#include <random>

#include "tests/catch.h"

namespace hagane::ir {
namespace {

/// Values of the symbols s0 and s1, then of the variables i0 < s0, i1 < s1, i2 < 4 and i3 < 6.
using Point = std::array<int64_t, 6>;

/// An expression beside the arithmetic that it was built from.
struct Sample {
  Expr expr;
  std::function<int64_t(const Point&)> value;
};

int64_t floored(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }

class Sampler {
 public:
  explicit Sampler(unsigned seed) : random_(seed) {}

  Sample expression(int depth) {
    if (depth == 0) return leaf(pick(7));
    const Sample a = expression(depth - 1);
    const int choice = pick(10);
    const Sample b = choice < 5 ? expression(pick(depth)) : size();
    const auto both = [&](const Expr& expr, auto operation) {
      return Sample{expr, [=](const Point& point) -> int64_t { return operation(a.value(point), b.value(point)); }};
    };
    switch (choice) {
      case 0: return both(a.expr - b.expr, std::minus());
      case 1:
        return pick(2) == 0 ? both(min(a.expr, b.expr), std::ranges::min) : both(max(a.expr, b.expr), std::ranges::max);
      case 5:
      case 6: return both(a.expr * b.expr, std::multiplies());
      case 7:
      case 8: return both(floor_div(a.expr, b.expr), floored);
      case 9: return both(mod(a.expr, b.expr), [](int64_t x, int64_t y) { return x - y * floored(x, y); });
      default: return both(a.expr + b.expr, std::plus());
    }
  }

 private:
  int pick(int count) { return static_cast<int>(random_() % count); }

  Sample leaf(int slot) {
    if (slot == 6) {
      const int64_t number = pick(17) - 4;
      return {number, [=](const Point&) { return number; }};
    }
    const std::array<Expr, 4> extents = {Expr::symbol(0), Expr::symbol(1), 4, 6};
    return {slot < 2 ? Expr::symbol(slot) : Expr::variable(slot - 2, extents[slot - 2]),
            [=](const Point& point) { return point[slot]; }};
  }

  Sample size() {
    const int64_t scale = std::array{1, 2, 3, 4, 6, 8, 12, 24}[pick(8)];
    const int symbol = pick(6);
    if (symbol >= 2) return {scale, [=](const Point&) { return scale; }};
    const int64_t extra = pick(3) / 2;
    return {(Expr::symbol(symbol) + extra) * scale,
            [=](const Point& point) { return (point[symbol] + extra) * scale; }};
  }

  std::mt19937 random_;
};

std::vector<Point> all_points() {
  std::vector<Point> points;
  for (const auto& [s0, s1] : {std::pair(1, 1), {1, 3}, {2, 1}, {3, 2}, {5, 2}}) {
    for (int n = 0; n < s0 * s1 * 24; ++n)
      points.push_back({s0, s1, n % s0, n / s0 % s1, n / s0 / s1 % 4, n / s0 / s1 / 4});
  }
  return points;
}

/// Evaluates without simplifying: a second definition of what an Expr means.
int64_t value_at(const Expr& expr, const Point& point) {
  int64_t sum = expr.constant();
  for (const Monomial& monomial : expr.monomials()) {
    int64_t product = monomial.coefficient;
    for (const auto& atom : monomial.factors) {
      const int64_t a = value_at(atom->left, point);
      const int64_t b = value_at(atom->right, point);
      switch (atom->kind) {
        case Atom::Kind::Symbol: product *= point[atom->id]; break;
        case Atom::Kind::Variable: product *= point[atom->id + 2]; break;
        case Atom::Kind::FloorDiv: product *= floored(a, b); break;
        case Atom::Kind::Mod: product *= a - b * floored(a, b); break;
        case Atom::Kind::Min: product *= std::min(a, b); break;
        case Atom::Kind::Max: product *= std::max(a, b); break;
      }
    }
    sum += product;
  }
  return sum;
}

TEST_CASE("simplified expressions keep their value and stay in their range at every point") {
  const auto points = all_points();
  for (unsigned seed = 0; seed < 2500; ++seed) {
    const Sample sample = Sampler(seed).expression(static_cast<int>(2 + seed % 4));
    const Range range = sample.expr.range();
    INFO("seed " << seed << ": " << to_string(sample.expr));
    REQUIRE(std::ranges::all_of(points, [&](const Point& point) {
      const int64_t value = sample.value(point);
      return value_at(sample.expr, point) == value && range.low <= value && value <= range.high;
    }));
  }
}

TEST_CASE("what the prover proves holds at every point") {
  const auto points = all_points();
  int proved = 0;
  for (unsigned seed = 0; seed < 4000; ++seed) {
    Sampler sampler(seed);
    const Sample a = sampler.expression(2);
    const Sample b = sampler.expression(2);
    if (!prove_le(a.expr, b.expr)) continue;
    ++proved;
    INFO(to_string(a.expr) << " <= " << to_string(b.expr));
    REQUIRE(std::ranges::all_of(points, [&](const Point& point) { return a.value(point) <= b.value(point); }));
  }
  CHECK(proved > 400);
}

TEST_CASE("a reshape and its inverse cancel, at any sizes") {
  const Expr s = Expr::symbol(0);
  const Expr t = Expr::symbol(1);
  for (const auto& [a, b, c] : {std::array<Expr, 3>{5, 6, 4}, {s, t, 8}, {3, s + t, s}, {s, 12, max(t - 1, 0)}}) {
    INFO(to_string(a) << ", " << to_string(b) << ", " << to_string(c));
    const Expr i = Expr::variable(0, a);
    const Expr j = Expr::variable(1, b);
    const Expr k = Expr::variable(2, c);
    const Expr flat = (i * b + j) * c + k;
    CHECK(to_string(floor_div(flat, b * c)) == "i0");
    CHECK(to_string(mod(floor_div(flat, c), b)) == "i1");
    CHECK(to_string(mod(flat, c)) == "i2");

    const Expr n = Expr::variable(3, a * b * c);
    CHECK(to_string(floor_div(n, b * c) * b * c + mod(floor_div(n, c), b) * c + mod(n, c)) == "i3");
  }
}

TEST_CASE("lanes of an aligned vector stay side by side under a division") {
  const Expr lane = Expr::variable(1, 8);
  const Expr column = Expr::variable(0, Expr::symbol(0)) * 8 + lane;
  CHECK(stride_of(floor_div(column, 64) * 4096 + mod(column, 64), 1) == Expr(1));
  CHECK_FALSE(stride_of(mod(column, 12), 1));
}

TEST_CASE("sizes that overflow are refused") {
  CHECK_THROWS_AS(Expr(int64_t{1} << 40) * (int64_t{1} << 40), Error);
  const std::array symbols = {int64_t{1} << 40};
  CHECK_THROWS_AS(evaluate(Expr::symbol(0) * Expr::symbol(0), symbols), Error);
  Expr power = Expr::symbol(0);
  for (int i = 0; i < 10; ++i) power *= power;
  CHECK_THROWS_WITH(power * power, "a size is a product of more than 1024 others");
}

TEST_CASE("the lowest integer can be a coefficient under a division") {
  const std::array symbols = {int64_t{1}};
  CHECK(evaluate(floor_div(Expr::symbol(0) * INT64_MIN, 6), symbols) == INT64_MIN / 6 - 1);
}

}  // namespace
}  // namespace hagane::ir
