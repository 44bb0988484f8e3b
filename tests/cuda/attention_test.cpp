#include <fmt/format.h>

#include "tests/catch.h"
#include "tests/cuda/checks.h"
#include "tests/cuda/real_gpu.h"
#include "tests/support/hir.h"
#include "tests/support/joint_graph.h"

namespace hagane::testing {
namespace {

struct Heads {
  std::string_view dtype;
  std::string_view queries;  // these two may be the symbols l and s
  std::string_view keys;
  int depth = 32;
  int width = depth;
  bool causal = false;
  /// Each query's mask has some finite terms, and hides the keys where it is below this. At 1 it hides all.
  std::optional<double> masked_below = {};
  int heads = 2;
  int group = 1;  // of heads that share their keys and values
  bool backward = true;
};

/// Heads lie within positions, as they do after a projection.
ir::Graph attention(const Heads& it) {
  std::string text = it.queries == "l" ? "symbol l = 128;" : "";
  if (it.keys == "s") text += "symbol s = 128;";
  const auto operand = [&](char name, std::string_view rows, int columns, int group) {
    text += fmt::format(
        "input {0}0 : {1}[{2}, {3}, 1, {4}];"
        "{0} = broadcast(permute({0}0, axes=[1, 2, 0, 3]), shape=[{3}, {5}, {2}, {4}]);",
        name, it.dtype, rows, it.heads, columns, group);
  };
  text += fmt::format("input q0 : {}[{}, {}, {}, {}]; q = permute(q0, axes=[1, 2, 0, 3]);", it.dtype, it.queries,
                      it.heads, it.group, it.depth);
  operand('k', it.keys, it.depth, it.group);
  operand('v', it.keys, it.width, it.group);
  if (it.masked_below) {
    text += fmt::format(
        "input m : {0}[1, 1, {1}, {2}]; never = constant(-inf) : {0}[1, 1, {1}, {2}];"
        "mask = broadcast(detach(select(lt(m, {3}), never, m)), shape=[{4}, {5}, {1}, {2}]);",
        it.dtype, it.queries, it.keys, *it.masked_below, it.heads, it.group);
  }
  const ir::Graph graph = hir(text + fmt::format("scale = constant(0.6) : f32[];"
                                                 "y = attention(q, k, v, scale{}, causal={});"
                                                 "output out = permute(y, axes=[2, 0, 1, 3])",
                                                 it.masked_below ? ", mask" : "", it.causal));
  return it.backward ? joint_graph(graph) : graph;
}

void check(const Heads& heads, const Runs& runs = {{}}, const Scheduling& scheduling = {}) {
  check_closely(attention(heads), runs, scheduling, {.slack = 2, .least_size = heads.dtype == "f32" ? 0.3 : 0.03});
}

void check_dtype(std::string_view dtype) {
  check({dtype, "64", "64", 64});
  check({.dtype = dtype, .queries = "83", .keys = "83", .causal = true});
  check({.dtype = dtype, .queries = "19", .keys = "70", .depth = 24, .width = 40, .masked_below = -0.5});
}

TEST_CASE("float32 attention and its gradients are right on a GPU") { check_dtype("f32"); }
TEST_CASE("float16 attention and its gradients are right on a GPU") { check_dtype("f16"); }
TEST_CASE("bfloat16 attention and its gradients are right on a GPU") { check_dtype("bf16"); }

TEST_CASE("attention on a GPU takes any lengths") {
  const bool causal = GENERATE(false, true);
  check({.dtype = causal ? "f16" : "f32", .queries = "l", .keys = "s", .depth = 16, .causal = causal},
        {{128, 64}, {1, 77}, {67, 2}, {33, 130}, {0, 5}, {5, 0}});
}

TEST_CASE("attention on a GPU takes heads of any size") {
  const auto [dtype, depth] = GENERATE(std::pair("f16", 17), std::pair("bf16", 128), std::pair("f32", 50),
                                       std::pair("f32", 8), std::pair("f64", 16));
  check({.dtype = dtype, .queries = "40", .keys = "35", .depth = depth, .causal = true, .heads = 1});
}

TEST_CASE("grouped heads on a GPU share their keys and values") {
  check({.dtype = GENERATE("f32", "f16"), .queries = "33", .keys = "33", .causal = true, .group = 3});
}

TEST_CASE("a query that sees no key gives zeros on a GPU") {
  check({.dtype = GENERATE("f32", "bf16"), .queries = "40", .keys = "5", .depth = 16, .masked_below = 0.6});
}

TEST_CASE("attention on a GPU keeps rows of NaN, huge scores and the lowest finite mask as they are") {
  const char* const dtype = GENERATE("f32", "bf16");
  const auto [query, mask] =
      GENERATE(std::pair("nan", "0"), std::pair("500", "0"), std::pair("1", "-3.38e38"), std::pair("1", "inf"));
  check_closely(hir(fmt::format(R"(
    input q : {0}[40, 16]
    input k : {0}[70, 16]
    input m : {0}[40, 70]
    odd_query = constant({1}) : {0}[40, 16]
    odd_mask = constant({2}) : {0}[40, 70]
    scale = constant(0.25) : f32[]
    queries = select(eq(iota(axis=0, shape=[40, 16]), 3), odd_query, q)
    output y = attention(queries, k, k, scale, select(eq(iota(axis=0, shape=[40, 70]), 3), odd_mask, m), causal=false))",
                                dtype, query, mask)),
                {{}}, {}, {.slack = 2});
}

TEST_CASE("one query's walk through many keys may be split among blocks") {
  check({.dtype = GENERATE("f32", "f16"), .queries = "1", .keys = "s", .masked_below = -0.9, .backward = false},
        {{700}, {3}, {1024}});
  check({.dtype = "bf16", .queries = "3", .keys = "1100", .backward = false}, {{}}, {.choices = {{"parts", 4}}});
}

TEST_CASE("random attention is right under any schedule", "[fuzz][attention]") {
  for (const uint64_t seed : gpu_fuzz_seeds(5)) {
    CAPTURE(seed);
    Dice dice(seed);
    const auto length = [&] { return dice.one_in(2) ? dice.between(1, 150) : dice.among({1, 16, 32, 64, 128}); };
    const auto columns = [&] { return dice.among({16, 16, 20, 24, 32, 32, 33, 64, 80}); };
    const bool symbolic = dice.one_in(3);
    Runs runs(symbolic ? 3 : 1);
    for (ir::Sizes& run : runs) run = symbolic ? ir::Sizes{length(), length()} : ir::Sizes{};
    const std::string queries = symbolic ? "l" : std::to_string(length());
    const std::string keys = symbolic ? "s" : std::to_string(length());
    Heads heads = {dice.among({"f32", "f16", "f16", "bf16"}), queries, keys, columns()};
    if (dice.one_in(4)) heads.width = columns();
    if (dice.one_in(3)) heads.masked_below = dice.real(-1, 1);
    heads.causal = dice.one_in(2);
    heads.heads = dice.among({1, 2});
    heads.group = dice.among({1, 1, 2});
    heads.backward = !dice.one_in(3);
    check(heads, runs, random_scheduling(dice));
  }
}

TEST_CASE("attention on a GPU stays within the interpreter's bounds on edge values") {
  const ir::Graph graph =
      attention({.dtype = GENERATE("f32", "f16"), .queries = "20", .keys = "21", .depth = 16, .heads = 1});
  check_exactly({graph, Runs(24)}, 0);
}

TEST_CASE("attention rounds to TF32 on request") {
  check_closely(attention({.dtype = "f32", .queries = "50", .keys = "50", .causal = true}), {{}}, {.tf32 = true},
                {.slack = 200});
}

TEST_CASE("long attention on a GPU agrees with the CPU", only_on_real_gpu()) {
  const auto [dtype, depth] = GENERATE(std::pair("bf16", 64), std::pair("f16", 128), std::pair("f32", 64));
  check_closely(
      attention(
          {.dtype = dtype, .queries = "1024", .keys = "1024", .depth = depth, .causal = depth == 64, .heads = 36}),
      {{}}, {}, {.slack = 2, .against_cpu = true});
}

}  // namespace
}  // namespace hagane::testing
