// The interpreter is everyone else's oracle, so here it is held against results worked out without it.

#include "ir/interpreter.h"

#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "ir/pointwise.h"
#include "tests/catch.h"
#include "tests/support/arrays.h"
#include "tests/support/hir.h"

namespace hagane::testing {
namespace {

using ir::Literal;
using ir::Op;
using Reals = std::vector<double>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

template <class... Numbers>
std::string apply(Op op, DType dtype, Numbers... numbers) {
  return to_string(apply_pointwise(op, std::array{Literal(dtype, numbers)...}, dtype).value());
}

/// `expression` of x, a 2 by 3 matrix.
Reals evaluated(const std::string& expression, const Reals& x = {1, 2, 3, 4, 5, 6}) {
  const ir::Graph graph = hir(R"(
    input x : f32[2, 3]
    k = iota(axis=1, shape=[2, 2])
    corner = slice(x, axis=1, size=2, start=0, step=1)
    nothing = slice(x, axis=1, size=0, start=0, step=1)
    output y = )" + expression);
  return elements_of(run_interpreted(graph, {make_array(DType::Float32, {2, 3}, x)})[0]);
}

}  // namespace

TEST_CASE("integers wrap, and no division or shift traps") {
  const int64_t lowest = std::numeric_limits<int64_t>::min();
  CHECK(apply(Op::Add, DType::Int8, 100, 100) == "-56");
  CHECK(apply(Op::Neg, DType::UInt8, 1) == "255");
  CHECK(apply(Op::Abs, DType::Int64, lowest) == std::to_string(lowest));
  CHECK(apply(Op::Div, DType::Int64, lowest, -1) == std::to_string(lowest));
  CHECK(apply(Op::Rem, DType::Int64, lowest, -1) == "0");
  CHECK(apply(Op::Div, DType::Int32, -7, 2) == "-3");
  CHECK(apply(Op::Rem, DType::Int32, -7, 2) == "-1");
  CHECK(apply(Op::Pow, DType::Int16, 3, 11) == "-19461");
  CHECK(apply(Op::Pow, DType::Int32, -1, -3) == "-1");
  CHECK(apply(Op::Pow, DType::Int32, 2, -1) == "0");
  CHECK(apply(Op::Shl, DType::Int8, 1, 8) == "0");
  CHECK(apply(Op::Shr, DType::Int32, -8, -1) == "-1");
  CHECK(apply(Op::Shr, DType::UInt8, 200, 7) == "1");
  CHECK(apply(Op::Not, DType::Bool, 1) == "false");
}

TEST_CASE("floats keep NaN and the sign of zero, and round to their dtype") {
  CHECK(apply(Op::Maximum, DType::Float32, kNan, 1) == "nan");
  CHECK(apply(Op::Minimum, DType::Float32, 1, kNan) == "nan");
  CHECK(apply(Op::Maximum, DType::Float32, 0.0, -0.0) == "-0");
  CHECK(apply(Op::Round, DType::Float64, 2.5) == "2");
  CHECK(apply(Op::Round, DType::Float64, -0.3) == "-0");
  CHECK(apply(Op::Add, DType::BFloat16, 512, 0.5) == "512");
  CHECK(apply(Op::Mul, DType::Float16, 300, 300) == "inf");
  CHECK(apply(Op::Sigmoid, DType::Float64, -kInfinity) == "0");
}

TEST_CASE("each 16-bit float converts exactly, and halfway cases go to the even one") {
  const DType dtype = GENERATE(DType::Float16, DType::BFloat16);
  const auto value = [&](uint64_t bits) { return Literal::load(dtype, &bits).real(); };
  int wrong = 0;
  for (uint64_t bits = 0; std::isfinite(value(bits + 1)); ++bits) {
    wrong += Literal(dtype, value(bits)).bits() == bits ? 0 : 1;
    wrong += Literal(dtype, std::midpoint(value(bits), value(bits + 1))).bits() == bits + bits % 2 ? 0 : 1;
  }
  CHECK(wrong == 0);
  CHECK(value(0x3c00) == (dtype == DType::Float16 ? 1 : 0x1p-7));
}

TEST_CASE("philox gives the known answers of Philox4x32-10") {
  const auto words = [](uint64_t seed, uint64_t stream, uint64_t position) {
    const DType i64 = DType::Int64;
    return apply_pointwise(Op::Philox, std::array{Literal(i64, seed), Literal(i64, stream), Literal(i64, position)},
                           i64)
        ->bits();
  };
  CHECK(words(0, 0, 0) == 0xe169c58d6627e8d5);
  CHECK(words(~uint64_t{0}, ~uint64_t{0}, ~uint64_t{0}) == 0x41c83b0e408f276d);
  CHECK(words(0x299f31d0a4093822, 0x0370734413198a2e, 0x85a308d3243f6a88) == 0x94fdccebd16cfe09);
}

TEST_CASE("views and movements put elements where the table says") {
  CHECK(evaluated("k") == Reals{0, 1, 0, 1});
  CHECK(evaluated("permute(x, axes=[1, 0])") == Reals{1, 4, 2, 5, 3, 6});
  CHECK(evaluated("broadcast(reshape(corner, shape=[4, 1]), shape=[4, 2])") == Reals{1, 1, 2, 2, 4, 4, 5, 5});
  CHECK(evaluated("slice(x, axis=1, size=2, start=2, step=-2)") == Reals{3, 1, 6, 4});
  CHECK(evaluated("strided(x, offset=1, shape=[2, 2], strides=[1, 2])") == Reals{2, 4, 3, 5});
  CHECK(evaluated("overwrite(x, neg(corner), offset=1, strides=[1, 3])") == Reals{1, -1, -4, 4, -2, -5});
  CHECK(evaluated("concat(corner, nothing, x, axis=1)") == Reals{1, 2, 1, 2, 3, 4, 5, 4, 5, 6});
  CHECK(evaluated("gather(x, sub(k, 1), axes=[1], wrap=true)") == Reals{3, 1, 6, 4});
  CHECK(evaluated("gather(x, add(k, 1), k, axes=[1, 0], wrap=false)") == Reals{2, 6, 2, 6});
  CHECK(evaluated("scatter(x, corner, mul(k, 0), accumulate=false, axes=[1], wrap=false)") == Reals{2, 2, 3, 5, 5, 6});
  CHECK(evaluated("scatter(x, corner, mul(k, 0), accumulate=true, axes=[1], wrap=false)") == Reals{4, 2, 3, 13, 5, 6});
}

TEST_CASE("reductions and matmul, also over nothing") {
  CHECK(evaluated("sum(x, axes=[0])") == Reals{5, 7, 9});
  CHECK(evaluated("sum(x, axes=[0, 1])", {1e8, 1, 1, 1, -1e8, 0}) == Reals{3});
  CHECK(evaluated("prod(x, axes=[1])") == Reals{6, 120});
  CHECK(evaluated("amin(x, axes=[1])") == Reals{1, 4});
  CHECK(std::isnan(evaluated("amax(x, axes=[1])", {1, kNan, 3, 4, 5, 6})[0]));
  CHECK(evaluated("argmax(x, axes=[1])", {kInfinity, kNan, kNan, 4, 6, 6}) == Reals{1, 1});
  CHECK(evaluated("argmin(x, axes=[0, 1])", {3, 2, 3, 4, 1, 1}) == Reals{4});
  CHECK(evaluated("prod(nothing, axes=[1])") == Reals{1, 1});
  CHECK(evaluated("amax(nothing, axes=[1])") == Reals{-kInfinity, -kInfinity});
  CHECK(evaluated("matmul(corner, x)") == Reals{9, 12, 15, 24, 33, 42});
  CHECK(evaluated("matmul(reshape(x, shape=[2, 1, 3]), reshape(x, shape=[2, 3, 1]))") == Reals{14, 77});
  CHECK(evaluated("matmul(nothing, permute(nothing, axes=[1, 0]))") == Reals(4, 0));
  CHECK(evaluated("sum(reshape(nothing, shape=[0, 1000000000000000]), axes=[1])").empty());
}

TEST_CASE("updates read old values, and are not made if the graph fails") {
  const ir::Graph graph = hir(R"(
    input a : i32[]
    input b : i32[]
    update a = b
    q = div(b, a) @ ratio "main.cpp":9
    update b = q
  )");
  std::vector inputs = {make_array(DType::Int32, {}, {2}), make_array(DType::Int32, {}, {1})};
  interpret(graph, inputs);
  interpret(graph, inputs);
  CHECK(inputs[0][0].integer() == 0);
  inputs[1].set(0, {DType::Int32, 5});
  CHECK_THROWS_WITH(interpret(graph, inputs), "ratio: integer division by zero (main.cpp:9)");
  CHECK(inputs[0][0].integer() == 0);
}

TEST_CASE("bad indices and inputs are errors") {
  CHECK_THROWS_WITH(evaluated("gather(x, sub(k, 1), axes=[1], wrap=false)"),
                    "gather: index -1 is out of range for size 3");
  CHECK_THROWS_WITH(evaluated("gather(x, sub(k, 4), axes=[1], wrap=true)"),
                    "gather: index -4 is out of range for size 3");
  CHECK_THROWS_WITH(run_interpreted(hir("input x : f32[2]"), {ir::Array(DType::Float32, {3})}),
                    "interpret: input x must be f32[2], not f32[3]");
}

}  // namespace hagane::testing
