#include <algorithm>
#include <cmath>
#include <numeric>

#include "passes/optimize.h"
#include "passes/plan.h"
#include "tests/catch.h"
#include "tests/support/arrays.h"
#include "tests/support/compiled_runner.h"
#include "tests/support/hir.h"

namespace hagane::testing {
namespace {

using Reals = std::vector<double>;

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

/// `expression` of a float32 vector x.
Reals compute(const std::string& expression, const Reals& x) {
  const Runner run = compiled_runner(hir("symbol n; input x : f32[n]; output y = " + expression));
  return elements_of(run({make_array(DType::Float32, {std::ssize(x)}, x)}, {std::ssize(x)})[0]);
}

size_t count_kernels(const std::string& text) {
  const passes::PassLog log = codegen::open_dump("", "test");
  return passes::plan(passes::optimize(hir(text), log)).launches.size();
}

}  // namespace

TEST_CASE("a float32 cumsum carries its total in float64") {
  Reals terms(1 << 20, 1);
  terms[0] = 0x1p24;
  CHECK(compute("cumsum(x, axis=0)", terms).back() == 0x1p24 + 0x1p20);
}

TEST_CASE("cumprod keeps the signs of zeros, and overflows only where the result does") {
  const Reals products = compute("cumprod(x, axis=0)", {-0.0, 3, -2, kInf});
  CHECK((std::signbit(products[0]) && std::signbit(products[1]) && !std::signbit(products[2])));
  CHECK(std::isnan(products[3]));
  CHECK(compute("cumprod(x, axis=0)", {0x1p100, 0x1p100, 0x1p-90}) == Reals{0x1p100, kInf, 0x1p110});
}

TEST_CASE("running extremes take the last of equals, and the last NaN") {
  const Reals x = {-kInf, 2, 1, 2, -kInf, kNan, 9, kNan};
  CHECK(compute("cumargmax(x, axis=0)", x) == Reals{0, 1, 1, 3, 3, 5, 5, 7});
  CHECK(compute("cumargmin(x, axis=0)", x) == Reals{0, 0, 0, 0, 4, 5, 5, 7});
}

TEST_CASE("logcumsumexp neither overflows nor loses small terms") {
  const Reals y = compute("logcumsumexp(x, axis=0)", {-kInf, -1000, -1000, 0, -16, 500, kInf, 1});
  CHECK(y[0] == -kInf);
  CHECK(y[1] == -1000);
  CHECK(y[2] == Approx(-1000 + std::log(2)).epsilon(1e-7));
  CHECK(y[4] == Approx(std::log1p(std::exp(-16))).epsilon(1e-6));
  CHECK(Reals(y.begin() + 5, y.end()) == Reals{500, kInf, kInf});
}

TEST_CASE("argsort is stable, puts NaN above infinity, and stops at its size") {
  const bool descending = GENERATE(false, true);
  const Runner run = compiled_runner(hir(fmt::format(
      "symbol n; symbol k; input x : f32[n]; output y = argsort(x, axis=0, descending={}, size=k)", descending)));
  const Reals choices = {-kInf, -2.5, -1e-40, -0.0, 0.0, 1e-40, 1, 7, kInf, kNan, -kNan};
  for (const int64_t n : {0, 1, 2, 3, 8, 9, 100, 1025}) {
    Reals x(n);
    for (int64_t i = 0; i < n; ++i) x[i] = choices[(i * i * 7 + i / 3 + n) % choices.size()];
    const auto key = [&](double place) {
      const double value = x[static_cast<size_t>(place)];
      const double sign = descending ? -1 : 1;
      return std::tuple(std::isnan(value) ? sign : 0, std::isnan(value) ? 0 : sign * value, place);
    };
    Reals expected(n);
    std::iota(expected.begin(), expected.end(), 0);
    std::ranges::sort(expected, {}, key);
    for (const int64_t k : {n, n / 3, std::min<int64_t>(n, 1)}) {
      CAPTURE(n, k);
      CHECK(elements_of(run({make_array(DType::Float32, {n}, x)}, {n, k})[0]) ==
            Reals(expected.begin(), expected.begin() + k));
    }
  }
}

TEST_CASE("scans and sorts keep their order along an axis that a reshape has joined") {
  const std::string op =
      GENERATE("cumsum(flat, axis=1)", "cumargmax(flat, axis=1)", "argsort(flat, axis=1, descending=true, size=7)");
  const ir::Graph graph =
      hir("symbol n; input x : f32[5, n, 3]; input w : f32[n, 3, 5];"
          "flat = reshape(permute(x, axes=[1, 2, 0]), shape=[n, 15]);"
          "output y = mul(reshape(cast(" +
          op + ", dtype=f32), shape=[n, " + (op[0] == 'a' ? "7]), 2)" : "3, 5]), w)"));
  CHECK(find_disagreement({graph, {{0}, {1}, {37}}}, 1, compiled_runner).empty());
}

TEST_CASE("maps before and after a scan share its kernel, and a sort takes in its keys") {
  CHECK(count_kernels("input x : f32[64, 32]; output y = tanh(cumsum(exp(x), axis=0))") == 1);
  CHECK(count_kernels("input x : f32[64, 32]; i = cumargmax(x, axis=1); output i;"
                      "output y = gather(x, i, axes=[1], wrap=false)") == 1);
  CHECK(count_kernels("input x : f32[64, 32]; output y = argsort(neg(x), axis=1, descending=true, size=4)") == 1);
}

TEST_CASE("reducing scatters combine every repeated index") {
  const std::string places = ", x, rem(iota(axis=0, shape=[n]), 2), axes=[0], wrap=false)";
  const std::string base =
      "(concat(slice(x, axis=0, size=2, start=0, step=1), slice(x, axis=0, size=1, start=0, step=1), axis=0)";
  const Reals x = {2, -1, 3, -4, -5, 0.5};
  CHECK(compute("scatter_mul" + base + places, x) == Reals{-60, -2, 2});
  CHECK(compute("scatter_max" + base + places, x) == Reals{3, 0.5, 2});
  CHECK(compute("scatter_min" + base + places, x) == Reals{-5, -4, 2});
}

}  // namespace hagane::testing
