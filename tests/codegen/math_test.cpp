#include <bit>
#include <cmath>
#include <limits>
#include <numbers>
#include <random>

#include "tests/catch.h"
#include "tests/codegen/loop_harness.h"

namespace hagane::codegen::testing {
namespace {

using ir::Op;

constexpr int kLanes = 8;

struct Accuracy {
  Op op;
  long double (*exact)(long double);
  double ulps;
};

// The table in docs/numerics.md.
const std::array<Accuracy, 9> kAccuracies = {{
    {Op::Exp, ::expl, 1.5},
    {Op::Expm1, ::expm1l, 2.5},
    {Op::Log, ::logl, 1.5},
    {Op::Log1p, ::log1pl, 1.5},
    {Op::Tanh, ::tanhl, 3},
    {Op::Erf, ::erfl, 2.5},
    {Op::Sigmoid, [](long double x) { return 1 / (1 + std::exp(-x)); }, 3},
    {Op::Sin, ::sinl, 1},
    {Op::Cos, ::cosl, 1},
}};

template <class Float>
std::vector<Float> apply(Op op, std::vector<Float> inputs, bool baseline = false) {
  const DType dtype = sizeof(Float) == 4 ? DType::Float32 : DType::Float64;
  const size_t count = inputs.size();
  inputs.resize((count + kLanes - 1) / kLanes * kLanes);
  std::vector<Float> results(inputs.size());
  run(load(pointwise_function(op, {dtype, dtype}, kLanes), baseline), {inputs.data(), results.data()},
      {std::ssize(inputs) / kLanes});
  results.resize(count);
  return results;
}

/// Random bit patterns, then ever wider ranges around zero, the neighbours of 1, and multiples of pi / 2.
template <class Float>
std::vector<Float> sweep() {
  using Bits = std::conditional_t<sizeof(Float) == 4, uint32_t, uint64_t>;
  std::mt19937_64 random(1);
  std::uniform_real_distribution<double> around_zero(-1, 1);
  std::vector<Float> inputs;
  for (int i = 0; i < 20000; ++i) {
    inputs.push_back(std::bit_cast<Float>(static_cast<Bits>(random())));
    for (const double radius : {0.1, 0.5, 2.0, 7.0, 25.0, 110.0, 750.0}) inputs.push_back(radius * around_zero(random));
    inputs.push_back(1 + std::ldexp(around_zero(random), -(i % 40)));
    inputs.push_back(i * 151 * std::numbers::pi / 2);
  }
  return inputs;
}

template <class Float>
double error_in_ulps(Float actual, long double exact) {
  using Limits = std::numeric_limits<Float>;
  const auto rounded = static_cast<Float>(exact);
  if (std::isnan(rounded)) return std::isnan(actual) ? 0 : Limits::infinity();
  if (!std::isfinite(rounded) || !std::isfinite(actual)) return actual == rounded ? 0 : Limits::infinity();
  const int exponent = std::max(std::ilogb(exact), Limits::min_exponent - 1);
  return static_cast<double>(std::ldexp(std::abs(actual - exact), Limits::digits - 1 - exponent));
}

TEMPLATE_TEST_CASE("math functions keep their error bounds, with and without FMA", "", float, double) {
  const std::vector<TestType> inputs = sweep<TestType>();
  for (const Accuracy& accuracy : kAccuracies) {
    const std::array results = {apply(accuracy.op, inputs), apply(accuracy.op, inputs, true)};
    double worst = 0;
    TestType worst_input = 0;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const long double exact = accuracy.exact(inputs[i]);
      const double error = std::max(error_in_ulps(results[0][i], exact), error_in_ulps(results[1][i], exact));
      if (error > worst) std::tie(worst, worst_input) = std::pair(error, inputs[i]);
    }
    INFO(fmt::format("{} at {}", accuracy.op, worst_input));
    CHECK(worst <= accuracy.ulps);
  }
}

TEMPLATE_TEST_CASE("bounded functions reach their limit and never pass it", "", float, double) {
  std::vector<TestType> inputs;
  for (int i = 0; i < 40000; ++i) inputs.push_back(i / 1000.0);
  for (const Op op : {Op::Tanh, Op::Erf, Op::Sigmoid}) {
    const std::vector<TestType> results = apply(op, inputs);
    CHECK(results.back() == 1);
    CHECK(std::ranges::max(results) == 1);
  }
}

TEMPLATE_TEST_CASE("exp and expm1 overflow exactly where the C library does", "", float, double) {
  std::vector<TestType> inputs = {std::log(std::numeric_limits<TestType>::max())};
  inputs.push_back(std::nextafter(inputs.front(), TestType{0}));
  inputs.push_back(std::nextafter(inputs.front(), TestType{1000}));
  for (const Op op : {Op::Exp, Op::Expm1}) {
    const std::vector<TestType> results = apply(op, inputs);
    for (size_t i = 0; i < inputs.size(); ++i) CHECK(std::isinf(results[i]) == std::isinf(std::exp(inputs[i])));
  }
}

}  // namespace
}  // namespace hagane::codegen::testing
