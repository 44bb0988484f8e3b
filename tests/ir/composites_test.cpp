#include <cmath>
#include <limits>
#include <numeric>

#include "tests/catch.h"
#include "tests/support/arrays.h"
#include "tests/support/hir.h"

namespace hagane::testing {
namespace {

using Reals = std::vector<double>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
const Reals kMatrix = {-1.5, 0.25, 2, 3, -0.5, 0.75};

/// `expression` of x, a 2 by 3 matrix.
ir::Array evaluated(const std::string& expression, DType dtype, const Reals& x = kMatrix) {
  const std::string prelude = fmt::format(R"(
    symbol n
    input x : {0}[n, 3]
    input w : {0}[3]
    label = sub(2, iota(axis=0, shape=[n]))
    corner = slice(x, axis=1, size=n, start=0, step=1)
    half = constant(0.5) : f32[]
  )",
                                          dtype);
  return run_interpreted(hir(prelude + "output y = " + expression),
                         {make_array(dtype, {2, 3}, x), make_array(dtype, {3}, {0.5, -2, 1.25})}, ir::Sizes{2})[0];
}

std::string divided(const std::string& op, const std::string& dtype, const std::string& a, const std::string& b) {
  const std::string operands = fmt::format("a = constant({1}) : {0}[]; b = constant({2}) : {0}[]", dtype, a, b);
  return to_string(run_interpreted(hir(operands + "; output y = " + op + "(a, b)"), {})[0][0]);
}

Reals drawn(const std::string& op, DType dtype, int stream) {
  const std::string text = "seed = constant(7) : i64[]; output y = {}(seed, add(seed, {}), dtype={}, shape=[200, 100])";
  return elements_of(run_interpreted(hir(fmt::format(fmt::runtime(text), op, stream, dtype)), {})[0]);
}

double mean_product(const Reals& a, const Reals& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0) / static_cast<double>(a.size());
}

}  // namespace

TEST_CASE("composites give what PyTorch gives, and on 16-bit floats round only once") {
  const std::vector<std::pair<std::string, Reals>> from_pytorch = {
      {"leaky_relu(x, alpha=0.1)", {-0.15, 0.25, 2, 3, -0.05, 0.75}},
      {"gelu(x, approximate=false)", {-0.1002108, 0.14967658, 1.9544997, 2.9959503, -0.15426877, 0.58002949}},
      {"gelu(x, approximate=true)", {-0.10042842, 0.14967535, 1.9545977, 2.9963626, -0.15428599, 0.57996056}},
      {"silu(x)", {-0.27363829, 0.14054413, 1.7615942, 2.8577224, -0.18877033, 0.50938402}},
      {"elu(x, alpha=1.5)", {-1.1653048, 0.25, 2, 3, -0.59020401, 0.75}},
      {"softplus(x, beta=2, threshold=5)", {0.024293676, 0.48703849, 2.009075, 3, 0.15663084, 0.85070664}},
      {"mean(x, axes=[0])", {0.75, -0.125, 1.375}},
      {"variance(x, axes=[1], correction=1)", {3.0625, 3.1458333}},
      {"logsumexp(x, axes=[1])", {2.1856255, 3.1271582}},
      {"softmax(x, axis=1)", {0.025081481, 0.14433396, 0.83058456, 0.88059439, 0.026591646, 0.092813966}},
      {"log_softmax(x, axis=0)", {-4.5110477, -0.38687101, -0.25192908, -0.011047745, -1.136871, -1.5019291}},
      {"layer_norm(x, w, neg(w), axis=1, epsilon=0.01)",
       {-1.1108782, 2, 0.27719559, 0.16017857, 4.1814596, -1.5370342}},
      {"rms_norm(x, w, axis=1, epsilon=0.01)",
       {-0.51581225, -0.34387483, 1.7193742, 0.82813125, 0.5520875, 0.51758203}},
      {"cross_entropy(x, label, ignore_index=-100)", {0.18562553, 3.6271582}},
      {"cross_entropy(x, label, ignore_index=2)", {0, 3.6271582}},
      {"nll_loss(x, label, ignore_index=1)", {-2, 0}},
      {"attention(x, abs(x), neg(x), half, causal=true)", {1.5, -0.25, -2, -2.3158549, 0.38597582, -0.9400403}},
      {"attention(x, abs(x), neg(x), half, corner, causal=false)",
       {-0.10098702, 0.01683117, -1.5552814, 0.85133016, -0.14188836, -1.8198139}},
  };
  for (const auto& [expression, expected] : from_pytorch) {
    CAPTURE(expression);
    const Reals precise = elements_of(evaluated(expression, DType::Float64));
    REQUIRE(precise.size() == expected.size());
    for (size_t i = 0; i < expected.size(); ++i) CHECK(precise[i] == Approx(expected[i]).epsilon(1e-7));
    const ir::Array narrow = evaluated(expression, DType::BFloat16);
    CHECK(elements_of(narrow) == elements_of(make_array(DType::BFloat16, narrow.sizes(), expected)));
  }
}

TEST_CASE("floor_divide and remainder follow Python") {
  CHECK(divided("floor_divide", "i64", "-288230376151711755", "5") == "-57646075230342351");
  CHECK(divided("floor_divide", "i8", "7", "-2") == "-4");
  CHECK(divided("floor_divide", "i8", "-128", "-1") == "-128");
  CHECK(divided("remainder", "i32", "-23", "5") == "2");
  CHECK(divided("remainder", "i32", "23", "-5") == "-2");
  CHECK(divided("floor_divide", "f64", "1", "0.1") == "9");
  CHECK(divided("floor_divide", "f32", "-0.0", "3") == "-0");
  CHECK(divided("floor_divide", "f32", "1", "0") == "inf");
  CHECK(divided("floor_divide", "f32", "-1", "inf") == "-1");
  CHECK(divided("remainder", "f32", "-7.5", "2") == "0.5");
  CHECK_THROWS_WITH(divided("remainder", "u8", "1", "0"), "remainder: integer division by zero");
}

TEST_CASE("a fully masked row gives zeros from attention, NaN from softmax and minus infinity from logsumexp") {
  const Reals masked = {-kInfinity, -kInfinity, -kInfinity, 0, -kInfinity, -kInfinity};
  const std::string ones = "cast(eq(x, x), dtype=f32)";
  CHECK(elements_of(evaluated(fmt::format("attention({0}, {0}, {0}, half, corner, causal=false)", ones), DType::Float32,
                              masked)) == Reals{0, 0, 0, 1, 1, 1});
  CHECK(std::isnan(evaluated("softmax(x, axis=1)", DType::Float32, masked)[0].real()));
  CHECK(elements_of(evaluated("logsumexp(x, axes=[1])", DType::Float32, masked)) == Reals{-kInfinity, 0});
}

TEST_CASE("a large mean spoils neither variance nor cross entropy") {
  const Reals large = {1e6, 1e6 + 1, 1e6 + 2, 1e6, 1e6, 1e6};
  CHECK(elements_of(evaluated("variance(x, axes=[1], correction=1)", DType::Float32, large)) == Reals{1, 0});
  CHECK(evaluated("cross_entropy(x, label, ignore_index=-1)", DType::Float32, large)[1].real() == Approx(std::log(3)));
}

TEST_CASE("a bad label is an error, even if only the gradient is computed") {
  CHECK_THROWS_WITH(evaluated("cross_entropy(x, add(label, 1), ignore_index=-1)", DType::Float32),
                    "cross_entropy: index 3 is out of range for size 3");
  const std::string rows = "cast(label, dtype=f32)";
  CHECK_THROWS_WITH(
      evaluated(fmt::format("cross_entropy_backward({0}, x, neg(label), {0}, ignore_index=-1)", rows), DType::Float32),
      ContainsSubstring("index -2 is out of range"));
}

TEST_CASE("random floats have the right moments, and streams are independent") {
  const DType dtype = GENERATE(DType::BFloat16, DType::Float16, DType::Float32, DType::Float64);
  const Reals uniform = drawn("uniform", dtype, 0);
  const Reals normal = drawn("normal", dtype, 1);
  const Reals ones(uniform.size(), 1);
  CHECK(std::ranges::min(uniform) >= 0);
  CHECK(std::ranges::max(uniform) < 1);
  CHECK(mean_product(uniform, ones) == Approx(0.5).margin(0.01));
  CHECK(mean_product(uniform, uniform) == Approx(1.0 / 3).margin(0.01));
  CHECK(mean_product(normal, ones) == Approx(0).margin(0.03));
  CHECK(mean_product(normal, normal) == Approx(1).margin(0.04));
  CHECK(mean_product(normal, drawn("normal", dtype, 2)) == Approx(0).margin(0.03));
}

}  // namespace hagane::testing
