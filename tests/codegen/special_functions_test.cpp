#include <cmath>
#include <random>

#include "tests/catch.h"
#include "tests/support/arrays.h"
#include "tests/support/compiled_runner.h"
#include "tests/support/hir.h"

namespace hagane::testing {
namespace {

using Reals = std::vector<double>;

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kUlps = 4;  // as docs/numerics.md says

/// The arguments as the dtype holds them, and the function of each.
std::pair<Reals, Reals> tabulate(std::string_view function, DType dtype, const Reals& arguments) {
  const ir::Array x = make_array(dtype, {std::ssize(arguments)}, arguments);
  const Runner run = compiled_runner(hir(fmt::format("input x : {}; output y = {}(x)", x.type(), function)));
  return {elements_of(x), elements_of(run({x}, {})[0])};
}

/// Edge cases, every magnitude, the range in which things happen, and the neighbours of 1.
Reals arguments() {
  Reals all = {0, 1, 8, 1000, 89.2, 710.2, 1e-42, 1e-320, kInf, kNan};
  std::mt19937_64 bits(1);
  const auto uniform = [&] { return std::ldexp(static_cast<double>(bits() >> 11), -53); };
  for (int i = 0; i < 2000; ++i) {
    const double near_one = std::exp2(-52 * uniform());
    all.insert(all.end(), {std::exp2(2000 * uniform() - 1000), std::exp2(80 * uniform() - 40), 30 * uniform(),
                           uniform(), 1 - near_one, 1 + near_one});
  }
  for (size_t i = 0, count = all.size(); i < count; ++i) all.push_back(-all[i]);
  return all;
}

/// By bisection, on the side of the curve that has the digits.
long double inverse_erf(long double x) {
  const long double target = std::abs(x);
  if (!(target < 1)) return target == 1 ? x * kInf : kNan;
  long double low = target * 0.8L;
  long double high = target * 7;
  for (int step = 0; step < 66; ++step) {
    const long double middle = (low + high) / 2;
    const bool below = target < 0.5 ? std::erf(middle) < target : std::erfc(middle) > 1 - target;
    (below ? low : high) = middle;
  }
  return std::copysign(low, x);
}

/// Infinite if the two differ in being NaN or infinite, or in the sign of a zero.
double error_in_ulps(DType dtype, double actual, long double exact) {
  const double rounded = ir::Literal(dtype, static_cast<double>(exact)).real();
  if (std::isnan(rounded)) return std::isnan(actual) ? 0 : kInf;
  if (std::isinf(rounded) || exact == 0)
    return actual == rounded && std::signbit(actual) == std::signbit(rounded) ? 0 : kInf;
  const bool single = dtype == DType::Float32;
  const int exponent = std::max(std::ilogb(exact), single ? -126 : -1022) - (single ? 23 : 52);
  return std::isnan(actual) ? kInf : static_cast<double>(std::ldexp(std::abs(actual - exact), -exponent));
}

}  // namespace

TEST_CASE("special functions keep their relative accuracy everywhere") {
  using Exact = long double (*)(long double);
  const std::vector<std::pair<std::string_view, Exact>> functions = {
      {"tan", ::tanl},     {"asin", ::asinl}, {"acos", ::acosl},   {"atan", ::atanl},
      {"sinh", ::sinhl},   {"cosh", ::coshl}, {"asinh", ::asinhl}, {"acosh", ::acoshl},
      {"atanh", ::atanhl}, {"log2", ::log2l}, {"log10", ::log10l}, {"erfinv", inverse_erf}};
  const DType dtype = GENERATE(DType::Float32, DType::Float64);
  for (const auto& [name, exact] : functions) {
    const auto [x, y] = tabulate(name, dtype, arguments());
    std::pair<double, double> worst;
    for (size_t i = 0; i < x.size(); ++i) {
      if (const double error = error_in_ulps(dtype, y[i], exact(x[i])); error > worst.first) worst = {error, x[i]};
    }
    CAPTURE(name, to_string(dtype), worst.second);
    CHECK(worst.first <= kUlps);
  }
}

TEST_CASE("digamma has its known values and poles") {
  constexpr double kEuler = 0.57721566490153286;
  const double at_half = -kEuler - 2 * std::log(2);
  const Reals y = tabulate("digamma", DType::Float64, {1, 0.5, -0.5, 4, 1e30, 0, -0.0, kInf, -3, -kInf}).second;
  const Reals expected = {-kEuler, at_half, at_half + 2, 11.0 / 6 - kEuler, std::log(1e30)};
  for (size_t i = 0; i < expected.size(); ++i) CHECK(y[i] == Approx(expected[i]).epsilon(1e-15).margin(2e-15));
  CHECK(Reals(y.begin() + 5, y.begin() + 8) == Reals{-kInf, kInf, kInf});
  CHECK((std::isnan(y[8]) && std::isnan(y[9])));
}

TEST_CASE("nextafter agrees with the C library") {
  const std::vector<float> edges = {0.0F, -0.0F, 1e-45F, -1e-45F, 1, -1, 3.4028235e38F, INFINITY, -INFINITY, NAN};
  Reals from;
  Reals to;
  for (const float a : edges) {
    from.insert(from.end(), edges.size(), a);
    to.insert(to.end(), edges.begin(), edges.end());
  }
  const Runner run = compiled_runner(hir("input a : f32[100]; input b : f32[100]; output y = nextafter(a, b)"));
  const Reals y =
      elements_of(run({make_array(DType::Float32, {100}, from), make_array(DType::Float32, {100}, to)}, {})[0]);
  for (size_t i = 0; i < y.size(); ++i) {
    CAPTURE(from[i], to[i]);
    CHECK(error_in_ulps(DType::Float32, y[i], std::nextafter(static_cast<float>(from[i]), static_cast<float>(to[i]))) ==
          0);
  }
}

}  // namespace hagane::testing
