// The corners of each lowering, under the schedules of several targets.

#include "ir/text.h"
#include "tests/catch.h"
#include "tests/support/compiled_runner.h"

namespace hagane::testing {
namespace {

void check_on_all_targets(const std::string& text, const std::vector<ir::Sizes>& runs = {{}}) {
  const RandomGraph sample = {ir::parse_graph("hir 1\n" + text), runs};
  for (const codegen::Target& target : varied_targets()) {
    INFO("vectors of " << target.vector_bytes << " bytes, " << target.l1_bytes << " bytes of L1");
    const std::string problem =
        find_disagreement(sample, 1, [&](const ir::Graph& graph) { return compiled_runner_for(graph, target); });
    INFO(problem);
    CHECK(problem.empty());
  }
}

/// An m by k by n product with a bias, whose operands lie in memory transposed or not.
std::string product(const std::string& dtype, const std::array<std::string, 3>& sizes, bool flip_a, bool flip_b) {
  const auto& [m, k, n] = sizes;
  const auto operand = [&](const char* name, const std::string& rows, const std::string& columns, bool flip) {
    return fmt::format("input {0}0 : {1}[{2}, {3}]\n{0} = permute({0}0, axes={4})\n", name, dtype,
                       flip ? columns : rows, flip ? rows : columns, flip ? "[1, 0]" : "[0, 1]");
  };
  return operand("a", m, k, flip_a) + operand("b", k, n, flip_b) +
         fmt::format("input bias : {}[1, {}]\noutput c = add(matmul(a, b), broadcast(bias, shape=[{}, {}]))", dtype, n,
                     m, n);
}

TEST_CASE("tiles are right at ragged edges, whichever way the operands lie") {
  const bool flip_a = GENERATE(false, true);
  const bool flip_b = GENERATE(false, true);
  check_on_all_targets(product("f32", {"67", "141", "53"}, flip_a, flip_b));
  check_on_all_targets("symbol m\nsymbol k\nsymbol n\n" + product("f32", {"m", "k", "n"}, flip_a, flip_b),
                       {{13, 300, 17}, {1, 70, 90}, {70, 9, 2}, {3, 0, 3}, {0, 5, 5}, {270, 3, 280}, {6, 1, 16}});
}

TEST_CASE("tiles are right for every kind of element") {
  check_on_all_targets(product(GENERATE("f64", "bf16", "i8", "i64"), {"11", "37", "21"}, false, true));
}

TEST_CASE("tiles that finish in their registers are right at ragged edges, and add to a result in place once") {
  const auto [m, n] = GENERATE(table<int, int>({{389, 128}, {1501, 27}, {97, 380}, {386, 128}}));
  const std::string text = fmt::format(R"(
    input a : f32[{0}, 16]
    input b : f32[16, {1}]
    input d : f32[16, {1}]
    first = matmul(a, b)
    output y = maximum(add(matmul(a, d), first), 0))",
                                       m, n);
  check_on_all_targets(text);
}

TEST_CASE("the last two strips share their rows, within a block and across two") {
  const int m = GENERATE(8, 10, 14, 26, 50, 122, 134);
  check_on_all_targets(product("f32", {std::to_string(m), "36", "128"}, false, false));
  check_on_all_targets(product("f32", {std::to_string(m), "640", "20"}, false, false));
}

TEST_CASE("a contraction may have several axes of each role") {
  check_on_all_targets(R"(
    input x : f32[3, 2, 10, 24]
    input w : f32[1, 24, 36]
    rows = reshape(x, shape=[3, 20, 24])
    y = matmul(rows, broadcast(w, shape=[3, 24, 36]))
    output heads = permute(reshape(y, shape=[6, 10, 3, 12]), axes=[0, 2, 3, 1]))");
}

TEST_CASE("a deep product with few rows is right, whichever way the operands lie") {
  const bool flip_a = GENERATE(false, true);
  const bool flip_b = GENERATE(false, true);
  check_on_all_targets(product("f32", {"20", "1100", "128"}, flip_a, flip_b));
}

TEST_CASE("filters are packed straight from their place, over several passes") {
  const char* channels = GENERATE("3", "70", "80");
  check_on_all_targets(fmt::format(R"(
    input x : f32[1, {0}, 5, 6]
    input w : f32[40, {0}, 3, 3]
    output y = convolution(x, w, dilation=[1, 1], groups=1, padding=[1, 1], stride=[1, 1]))",
                                   channels));
}

TEST_CASE("the margins of a large padded image are filled, and no more") {
  const char* offset = GENERATE("0", "1088", "2208", "3168");
  check_on_all_targets(fmt::format(R"(
    input x : f32[2, 30, 31, 32]
    fill = constant(7) : f32[2, 33, 33, 32]
    output y = overwrite(fill, x, offset={}, strides=[34848, 1056, 32, 1]))",
                                   offset));
}

TEST_CASE("interleaved elements are picked out without reading past the last") {
  const int step = GENERATE(2, 3, 4);
  check_on_all_targets(fmt::format("input x : {}[{}]\noutput y = neg(slice(x, axis=0, size=64, start=0, step={}))",
                                   GENERATE("f32", "i8", "f64"), 63 * step + 1, step));
}

TEST_CASE("transposing maps are right at ragged edges") {
  check_on_all_targets(fmt::format(R"(
    symbol m = 100
    symbol n = 100
    input a : {0}[2, m, n]
    input b : {0}[2, n, m]
    output y = sub(permute(a, axes=[0, 2, 1]), b))",
                                   GENERATE("f32", "i8", "f64")),
                       {{64, 32}, {150, 17}, {1, 135}, {0, 3}});
}

TEST_CASE("the columns of a wide matrix take turns, and lose no term") {
  const char* columns = GENERATE("512", "601");
  check_on_all_targets(product("f32", {"1", "259", columns}, false, false));
  check_on_all_targets(
      fmt::format("input x : bf16[2, 261, {}]\noutput s = sum(x, axes=[1])\noutput y = neg(x)", columns));
}

TEST_CASE("long columns are summed in pieces") {
  check_on_all_targets("input x : f32[2500, 70]\noutput v = variance(x, axes=[0], correction=1)");
}

TEST_CASE("rows and columns keep their own values from one pass to the next") {
  const int axis = GENERATE(1, 2);
  check_on_all_targets(fmt::format("symbol n\ninput x : f32[2, n, 37]\noutput y = softmax(tanh(x), axis={})", axis),
                       {{0}, {1}, {45}});
}

TEST_CASE("sums that are cut into pieces and blocks lose no term") {
  check_on_all_targets("symbol n\ninput x : i64[n]\noutput s = sum(x, axes=[0])\noutput y = neg(x)",
                       {{0}, {5}, {32768}, {70001}});
  check_on_all_targets("input x : f32[23001, 3]\noutput s = sum(x, axes=[0])");
}

TEST_CASE("the zero divided by zero of an idle lane stays out of a sum") {
  check_on_all_targets("input x : f32[40, 6]\noutput y = sum(div(x, x), axes=[1])");
}

TEST_CASE("an axis whose size is bounded may need no split and no stride") {
  check_on_all_targets(R"(
    symbol n
    input x : f32[min(n, 4) + 1]
    output s = sum(x, axes=[0]))",
                       {{0}, {9}});
  check_on_all_targets(R"(
    symbol n
    input x : i8[3]
    input patch : i8[min(n, 1)]
    output y = overwrite(x, patch, offset=1, strides=[0]))",
                       {{0}, {2}});
}

TEST_CASE("a long float64 sum keeps its accuracy") {
  check_on_all_targets("symbol n\ninput x : f64[6, 1]\noutput y = sum(broadcast(x, shape=[6, n]), axes=[0, 1])",
                       {{15857}});
}

TEST_CASE("a float64 total may lend a float16 its sign") {
  check_on_all_targets(R"(
    symbol n
    input x : f16[6, 1, n]
    input magnitude : f16[1, 1, 1]
    output y = copysign(magnitude, sum(x, axes=[0, 1, 2])))",
                       {{4}});
}

TEST_CASE("a float32 sum of sixteen million equal terms keeps its accuracy") {
  const ir::Graph graph = ir::parse_graph(R"(hir 1
    input row : f32[1, 1021]
    output s = sum(broadcast(row, shape=[16381, 1021]), axes=[0, 1]))");
  ir::Array row(DType::Float32, {1, 1021});
  for (int i = 0; i < row.count(); ++i) row.set(i, {DType::Float32, 0.7});
  CHECK(compiled_runner(graph)({row}, {})[0][0].real() == Approx(16381.0 * 1021 * 0.7).epsilon(2e-6));
}

}  // namespace
}  // namespace hagane::testing
