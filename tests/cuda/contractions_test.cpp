#include <fmt/format.h>

#include <algorithm>

#include "tests/catch.h"
#include "tests/cuda/checks.h"
#include "tests/cuda/real_gpu.h"
#include "tests/support/hir.h"
#include "tests/support/joint_graph.h"

namespace hagane::testing {
namespace {

constexpr std::string_view kSymbols = "symbol m = 96; symbol k = 128; symbol n = 96;";

/// Bit 0 of `flips` transposes the first factor in memory, and bit 1 the second. `p` is their product, and `row` a
/// bias.
std::string product(std::string_view dtype, const std::array<std::string, 3>& sizes, int flips,
                    std::string_view result = "add(p, row)") {
  const auto& [m, k, n] = sizes;
  const auto operand = [&](const char* name, const std::string& rows, const std::string& columns, bool flip) {
    return fmt::format("input {0}0 : {1}[{2}, {3}]; {0} = permute({0}0, axes={4});", name, dtype, flip ? columns : rows,
                       flip ? rows : columns, flip ? "[1, 0]" : "[0, 1]");
  };
  return operand("a", m, k, (flips & 1) != 0) + operand("b", k, n, (flips & 2) != 0) +
         fmt::format(
             "input bias : {0}[1, {2}]; row = broadcast(bias, shape=[{1}, {2}]); p = matmul(a, b);"
             "output c = {3}",
             dtype, m, n, result);
}

/// The sizes are those of x [n, c, side, side] and of w [o, c / groups, window, window].
ir::Graph convolution(std::string_view dtype, std::array<int, 5> sizes, int stride, int groups = 1) {
  const auto [n, c, side, o, window] = sizes;
  return joint_graph(hir(
      fmt::format("input x : {0}[{1}, {2}, {3}, {3}]; input w : {0}[{4}, {5}, {6}, {6}]; input b : {0}[{4}];"
                  "output y = convolution(x, w, b, dilation=[1, 1], groups={7}, padding=[{8}, {8}], stride=[{9}, {9}])",
                  dtype, n, c, side, o, c / groups, window, groups, window / 2, stride)));
}

void check_tiles(std::string_view dtype) {
  const int flips = GENERATE(0, 1, 2, 3);
  check_exactly(product(dtype, {"72", "136", "56"}, flips), {{}}, {.has_blas = false});
  check_exactly(product(dtype, {"37", "45", "53"}, flips), {{}, {}}, {.has_blas = false});
}

TEST_CASE("float32 tiles are right at ragged edges, whichever way the operands lie") { check_tiles("f32"); }
TEST_CASE("float16 tiles are right at ragged edges, whichever way the operands lie") { check_tiles("f16"); }
TEST_CASE("bfloat16 tiles are right at ragged edges, whichever way the operands lie") { check_tiles("bf16"); }

TEST_CASE("random products are right under any schedule", "[fuzz][products]") {
  for (const uint64_t seed : gpu_fuzz_seeds(24)) {
    CAPTURE(seed);
    Dice dice(seed);
    std::array<std::string, 3> sizes = {"m", "k", "n"};
    Runs runs(dice.one_in(3) ? 4 : 1);
    const auto size = [&] { return dice.one_in(3) ? dice.between(1, 150) : 8 * dice.between(1, 25); };
    for (std::string& name : sizes) {
      if (runs.size() == 1 || dice.one_in(3)) name = std::to_string(size());
      for (ir::Sizes& run : runs) run.push_back(size());
    }
    const char* const dtype = dice.among({"f32", "f32", "f16", "f16", "bf16", "f64"});
    const int flips = dice.below(4);
    const char* const result = dice.among({"p", "add(p, row)", "relu(add(p, row)); output p", "permute(p, axes=[1, 0])",
                                           "matmul(exp(a), relu(b))", "amax(p, axes=[1])"});
    check_closely(hir(std::string(kSymbols) + product(dtype, sizes, flips, result)), runs, random_scheduling(dice));
  }
}

TEST_CASE("tiles on a GPU are right for every kind of element") {
  check_exactly(product(GENERATE("f64", "i8", "i32", "i64"), {"40", "38", "21"}, GENERATE(0, 3)));
}

TEST_CASE("tiles on a GPU are right at any symbolic size") {
  const auto [dtype, flips] = GENERATE(std::pair("f32", 0), std::pair("bf16", 2), std::pair("f16", 1));
  check_exactly(
      std::string(kSymbols) + product(dtype, {"m", "k", "n"}, flips),
      {{32, 64, 48}, {13, 300, 17}, {1, 70, 90}, {70, 9, 2}, {3, 0, 3}, {0, 5, 5}, {150, 3, 140}, {6, 1, 16}});
}

TEST_CASE("the largest tiles are right") {
  check_closely(hir(product(GENERATE("f32", "bf16"), {"200", "96", "136"}, 2)), {{}},
                {.choices = {{"tile_rows", 128}, {"tile_columns", 128}}, .has_blas = false});
}

TEST_CASE("a depth that is split among blocks and warps loses no term") {
  const char* const dtype = GENERATE("f32", "bf16");
  check_exactly(product(dtype, {"20", "1100", "24"}, 1), {{}}, {.choices = {{"pieces", 3}}});
  // Four warps for a tile that needs one.
  check_exactly(product(dtype, {"16", "1024", "16"}, 2), {{}},
                {.choices = {{"tile_rows", 16}, {"tile_columns", 16}, {"tile_threads", 128}}});
}

TEST_CASE("a product with one row or one column is right on a GPU") {
  const char* const dtype = GENERATE("f32", "f16");
  check_exactly(product(dtype, {"1", "264", "136"}, GENERATE(0, 2)));
  check_exactly(product(dtype, {"77", "259", "1"}, 0));
}

TEST_CASE("epilogues and prologues on a GPU round as the user's ops do") {
  const char* const dtype = GENERATE("f32", "bf16");
  check_exactly(product(dtype, {"48", "64", "40"}, 2, "gelu(add(p, row), approximate=true); output p"));
  check_exactly(product(dtype, {"48", "64", "40"}, 0, "sum(matmul(relu(a), neg(b)), axes=[1])"));
}

TEST_CASE("a contraction on a GPU may have several axes of each role") {
  const std::string text = fmt::format(R"(
    input x : {0}[3, 2, 10, 24]
    input w : {0}[1, 24, 48]
    input z : {0}[3, 48, 19]
    y = matmul(reshape(x, shape=[3, 20, 24]), broadcast(w, shape=[3, 24, 48]))
    output heads = permute(reshape(y, shape=[6, 10, 3, 16]), axes=[0, 2, 3, 1])
    output batched = matmul(y, z))",
                                       GENERATE("f32", "f16"));
  check_exactly(text);
  check_exactly(text, {{}}, {.choices = {{"library", 1}}});
}

TEST_CASE("cuBLASLt multiplies matrices whichever way they lie") {
  const char* const dtype = GENERATE("f32", "f16", "bf16", "f64");
  const int flips = GENERATE(0, 1, 2, 3);
  const Scheduling library = {.choices = {{"library", 1}}};
  check_exactly(product(dtype, {"24", "40", "32"}, flips), {{}}, library);
  check_exactly(product(dtype, {"13", "21", "11"}, flips, "p"), {{}}, library);
}

TEST_CASE("cuBLASLt takes symbolic sizes, and leaves other epilogues to a map") {
  check_exactly(std::string(kSymbols) + product(GENERATE("f32", "bf16"), {"m", "k", "n"}, 2, "relu(add(p, row))"),
                {{32, 64, 48}, {13, 30, 17}, {1, 70, 9}, {3, 0, 3}, {0, 5, 5}}, {.choices = {{"library", 1}}});
}

TEST_CASE("cuBLASLt gets copies of factors that are no plain matrices") {
  check_closely(convolution(GENERATE("f32", "bf16"), {2, 12, 7, 20, 3}, GENERATE(1, 2)), {{}},
                {.choices = {{"library", 1}}});
}

TEST_CASE("only large products go to cuBLASLt unasked") {
  const auto calls_library = [](const std::string& side, bool has_blas) {
    const auto program = compile_for_cuda(hir(product("bf16", {side, side, side}, 0)), {.has_blas = has_blas}).program;
    return std::ranges::any_of(
        program->steps(), [](const auto& step) { return std::holds_alternative<runtime::cuda::Matmul>(step.work); });
  };
  CHECK(calls_library("4096", true));
  CHECK(!calls_library("4096", false));
  CHECK(!calls_library("32", true));
}

TEST_CASE("cuBLASLt is given no more batches than a grid is deep") {
  const int batches = GENERATE(65535, 65536);
  const ir::Graph graph = hir(fmt::format("input a : bf16[{}, 32, 32]; output y = matmul(a, a)", batches));
  const auto program = compile_for_cuda(graph).program;
  CHECK(std::holds_alternative<runtime::cuda::Matmul>(program->steps().front().work) == (batches == 65535));
}

TEST_CASE("a product with more rows than cuBLASLt takes goes to tiles") {
  const auto program = compile_for_cuda(hir(product("bf16", {"2147483648", "8", "8"}, 0))).program;
  CHECK(std::holds_alternative<runtime::cuda::Launch>(program->steps().front().work));
}

TEST_CASE("TF32 rounds factors only on request") {
  const int flips = GENERATE(0, 1, 2, 3);
  const ir::Graph graph = hir(product("f32", {"40", "72", "48"}, flips));
  check_closely(graph, {{}}, {.has_blas = false, .tf32 = true}, {.slack = 100});
  check_closely(graph, {{}}, {.choices = {{"library", 1}}, .tf32 = true}, {.slack = 100});
  check_closely(graph, {{}}, {.choices = {{"library", 1}}});
}

void check_convolutions(std::string_view dtype) {
  check_closely(convolution(dtype, {2, 16, 7, 24, 3}, 1));
  check_closely(convolution(dtype, {2, 3, 13, 16, 7}, 2));
  check_closely(convolution(dtype, {3, 16, 6, 32, 1}, 2));
  check_closely(convolution(dtype, {2, 8, 9, 8, 3}, 2, 8));
}

TEST_CASE("float32 convolutions and their gradients are right on a GPU") { check_convolutions("f32"); }
TEST_CASE("bfloat16 convolutions and their gradients are right on a GPU") { check_convolutions("bf16"); }

TEST_CASE("random convolutions and their gradients are right under any schedule", "[fuzz][convolutions]") {
  for (const uint64_t seed : gpu_fuzz_seeds(4)) {
    CAPTURE(seed);
    Dice dice(seed);
    const int groups = dice.among({1, 1, 1, 2});
    const auto channels = [&] { return groups * dice.among({3, 8, 12, 16, 24, 32}); };
    const std::array sizes = {dice.among({1, 2, 3}), channels(), dice.among({4, 7, 8, 11}), channels(),
                              dice.among({1, 2, 3, 3})};
    const int stride = dice.among({1, 1, 2});
    const ir::Graph graph = convolution(dice.among({"f32", "f16"}), sizes, stride, groups);
    check_closely(graph, {{}}, random_scheduling(dice));
  }
}

TEST_CASE("large products on a GPU agree with the CPU", only_on_real_gpu()) {
  const char* const dtype = GENERATE("f32", "bf16");
  const Scheduling scheduling = {.has_blas = GENERATE(false, true)};
  check_closely(hir(product(dtype, {"1024", "768", "2304"}, 2)), {{}}, scheduling, {.against_cpu = true});
  check_closely(hir(product(dtype, {"768", "4096", "768"}, 1, "p")), {{}}, scheduling, {.against_cpu = true});
  check_closely(hir(product(dtype, {"1001", "515", "2051"}, 0)), {{}}, scheduling, {.against_cpu = true});
}

TEST_CASE("large convolutions on a GPU agree with the CPU", only_on_real_gpu()) {
  const char* const dtype = GENERATE("f32", "f16");
  check_closely(convolution(dtype, {8, 64, 56, 64, 3}, 1), {{}}, {}, {.against_cpu = true});
  check_closely(convolution(dtype, {4, 3, 224, 64, 7}, 2), {{}}, {}, {.against_cpu = true});
  check_closely(convolution(dtype, {8, 256, 14, 512, 3}, 2), {{}}, {}, {.against_cpu = true});
}

}  // namespace
}  // namespace hagane::testing
