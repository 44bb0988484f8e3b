// Attention and chains of images run block by block, and give what the interpreter gives.

#include "ir/text.h"
#include "passes/optimize.h"
#include "passes/plan.h"
#include "tests/catch.h"
#include "tests/support/compiled_runner.h"
#include "tests/support/hir.h"
#include "tests/support/joint_graph.h"

namespace hagane::testing {
namespace {

/// Checks the results, and gives the plan as text.
std::string checked_plan(const ir::Graph& graph, const std::vector<ir::Sizes>& runs = {{}}) {
  const RandomGraph sample = {graph, runs};
  const std::string problem = find_disagreement(sample, 1, compiled_runner);
  INFO(problem);
  CHECK(problem.empty());
  return to_string(passes::plan(passes::optimize(sample.graph, {})));
}

std::string checked_plan(const std::string& text, const std::vector<ir::Sizes>& runs = {{}}) {
  return checked_plan(ir::parse_graph("hir 1\n" + text), runs);
}

/// A step that has both passes of attention over the inputs q, k and v.
ir::Graph training(const std::string& inputs, bool causal) {
  return joint_graph(ir::parse_graph(fmt::format(
      "hir 1\n{}\nscale = constant(0.5) : f32[]\noutput y = attention(q, k, v, scale, causal={})", inputs, causal)));
}

std::string operands(std::string_view dtype, std::string_view queries, std::string_view keys) {
  return fmt::format("input q : {0}[2, 4, {1}, 3]\ninput k : {0}[2, 4, {2}, 3]\ninput v : {0}[2, 4, {2}, 5]\n", dtype,
                     queries, keys);
}

std::string attention(bool causal) {
  return fmt::format(
      "scale = constant(0.5) : f32[]\ny, lse = attention(q, k, v, scale, causal={})\n"
      "output heads = permute(y, axes=[0, 2, 1, 3])\noutput lse",
      causal);
}

TEST_CASE("attention is a band, with whole or ragged blocks") {
  const auto [queries, keys] = GENERATE(table<std::string, std::string>({{"50", "70"}, {"131", "30"}, {"150", "150"}}));
  CHECK_THAT(checked_plan(operands("f32", queries, keys) + attention(GENERATE(false, true))),
             ContainsSubstring("starts a band of 3 kernels"));
}

TEST_CASE("a band takes any sizes") {
  CHECK_THAT(checked_plan("symbol l\nsymbol s\n" + operands("f32", "l", "s") + attention(GENERATE(false, true)),
                          {{1, 9}, {0, 4}, {3, 0}, {97, 40}, {100, 110}}),
             ContainsSubstring("starts a band"));
}

TEST_CASE("a causal band skips the keys that a block cannot see") {
  const std::string plan = to_string(passes::plan(
      passes::optimize(ir::parse_graph("hir 1\n" + operands("f32", "4096", "4096") + attention(true)), {})));
  CHECK_THAT(plan, ContainsSubstring("< 128 * s1 + 128"));
  CHECK_THAT(plan, ContainsSubstring(" 0 bytes of arena"));
}

TEST_CASE("spelled-out attention is a band too, and skips keys only if their weights are zero") {
  const auto [dtype, fill, skips] = GENERATE(
      table<std::string, std::string, bool>({{"f32", "-inf", true}, {"bf16", "-inf", true}, {"f32", "-2", false}}));
  const std::string plan = checked_plan(operands(dtype, "150", "155") + fmt::format(R"(
    scores = matmul(q, permute(k, axes=[0, 1, 3, 2]))
    late = lt(add(iota(axis=2, shape=[2, 4, 150, 155]), 5), iota(axis=3, shape=[2, 4, 150, 155]))
    output y = matmul(softmax(select(late, {}, scores), axis=3), v))",
                                                                                    fill));
  CHECK_THAT(plan, ContainsSubstring("starts a band"));
  CHECK((plan.find("< 75 * s1 + 80") != std::string::npos) == skips);
}

TEST_CASE("the backward pass of attention is a band, which sums over its blocks") {
  const auto [dtype, queries, keys] = GENERATE(table<std::string, std::string, std::string>(
      {{"f32", "50", "70"}, {"f32", "131", "30"}, {"f32", "131", "140"}, {"bf16", "150", "150"}}));
  CHECK_THAT(checked_plan(training(operands(dtype, queries, keys), GENERATE(false, true))),
             ContainsSubstring("starts a band of 3 kernels") && ContainsSubstring("starts a band of 5 kernels"));
}

TEST_CASE("a product that is only the right factor of another is no band") {
  CHECK_THAT(checked_plan("input a : f32[8, 5, 64]\ninput b : f32[8, 64, 3]\ninput c : f32[8, 3, 64]\n"
                          "output y = matmul(a, matmul(b, c))"),
             !ContainsSubstring("starts a band"));
}

TEST_CASE("the backward band takes any sizes") {
  CHECK_THAT(checked_plan(training("symbol l\nsymbol s\n" + operands("f32", "l", "s"), GENERATE(false, true)),
                          {{1, 9}, {0, 4}, {3, 0}, {97, 40}, {100, 110}, {400, 20}}),
             ContainsSubstring("starts a band of 5 kernels"));
}

TEST_CASE("the blocks of a lone head are shared out in strands") {
  const std::string inputs = "input q : f32[1031, 2]\ninput k : f32[300, 2]\ninput v : f32[300, 3]";
  CHECK_THAT(checked_plan(training(inputs, GENERATE(false, true))), ContainsSubstring("s1 < 11 in 3 strands"));
}

TEST_CASE("gradients that are joined, as those of one projection are, leave the band alone") {
  const std::string length = GENERATE("64", "150");
  const std::string inputs = fmt::format(R"(
    input x : f32[2, {0}, 12, 3]
    heads = permute(x, axes=[0, 2, 1, 3])
    q = slice(heads, axis=1, size=4, start=0, step=1)
    k = slice(heads, axis=1, size=4, start=4, step=1)
    v = slice(heads, axis=1, size=4, start=8, step=1))",
                                         length);
  CHECK_THAT(checked_plan(training(inputs, true)), ContainsSubstring("starts a band of 5 kernels"));
}

TEST_CASE("weights that are no larger than the queries and the output are kept for the backward pass") {
  const auto [keys, products] = GENERATE(table<std::string, int>({{"8", 6}, {"9", 7}}));
  const ir::Graph graph = training(operands("f32", "20", keys), GENERATE(false, true));
  checked_plan(graph);
  CHECK(count_nodes(passes::optimize(graph, {}), ir::Op::Matmul) == products);
}

TEST_CASE("a training step's memory is linear in the length, and both passes skip the masked keys") {
  const auto plan_for = [](std::string_view length) {
    return passes::plan(passes::optimize(training(operands("f32", length, length), true), {}));
  };
  const passes::Plan plan = plan_for("4096");
  CHECK(plan.arena_bytes.constant() <= 4 * plan_for("1024").arena_bytes.constant());
  int members = 0;
  for (const passes::Launch& launch : plan.launches) {
    if (!launch.kernel.serial) continue;
    ++members;
    CHECK_THAT(to_string(launch.kernel), ContainsSubstring("128 * s1 + "));
    CHECK(std::ranges::none_of(launch.kernel.axes, [](const ir::Axis& axis) { return axis.extent == 4096; }));
  }
  CHECK(members == 8);
}

/// `windows` turns `wide`, a product of 64 channels, into `y`. At the typical batch that takes more than a mebibyte.
std::string around_windows(std::string_view rows, std::string_view windows) {
  return fmt::format(R"(
    symbol n = 2
    input x : f64[n, 2, {}, 31]
    input widen : f64[64, 2, 1, 1]
    input taps : f64[64, 1, 3, 3]
    input narrow : f64[3, 64, 1, 1]
    wide = maximum(convolution(x, widen, dilation=[1, 1], groups=1, padding=[0, 0], stride=[1, 1]), -0.5)
    y = {}
    )",
                     rows, windows);
}

constexpr const char* kNarrow =
    "output z = convolution(y, narrow, dilation=[1, 1], groups=1, padding=[0, 0], stride=[1, 1])";
constexpr const char* kDepthwise = "convolution(wide, taps, dilation=[1, 1], groups=64, padding=[1, 1], stride=[1, 1])";

TEST_CASE("a separable convolution is a band, with whole or ragged blocks") {
  const auto [rows, settings] = GENERATE(table<std::string, std::string>({
      {"36", "dilation=[1, 1], padding=[1, 1], stride=[1, 1]"},
      {"37", "dilation=[1, 1], padding=[1, 1], stride=[2, 2]"},
      {"38", "dilation=[2, 1], padding=[3, 0], stride=[1, 3]"},
      {"40", "dilation=[1, 1], padding=[0, 0], stride=[2, 1]"},
  }));
  const std::string text = around_windows(rows, fmt::format("convolution(wide, taps, groups=64, {})", settings));
  const std::string plan = checked_plan(text + kNarrow, {{rows == "36" ? 2 : 1}, {0}});
  CHECK_THAT(plan, ContainsSubstring("starts a band"));
  CHECK_THAT(plan, ContainsSubstring(" 4608 bytes of arena"));  // only the 64 * 9 transposed taps
}

TEST_CASE("the margins of a band's pieces hold the padding of its pool") {
  const std::string pool =
      "max_pool(wide, ceil_mode=true, dilation=[1, 1], padding=[1, 1], stride=[2, 2], window=[3, 3])";
  CHECK_THAT(checked_plan(around_windows("36", pool) + "output y", {{1}}), ContainsSubstring("starts a band"));
}

TEST_CASE("an image that is needed later stays out of a band's pieces") {
  const std::string text = around_windows("36", kDepthwise) + kNarrow;
  CHECK_THAT(checked_plan(text + "\noutput y", {{1}}), ContainsSubstring("starts a band"));
  checked_plan(text + "\noutput wide", {{1}});
}

}  // namespace
}  // namespace hagane::testing
