#include <fmt/format.h>

#include "tests/catch.h"
#include "tests/cuda/checks.h"
#include "tests/cuda/real_gpu.h"
#include "tests/support/arrays.h"
#include "tests/support/hir.h"
#include "tests/support/joint_graph.h"

namespace hagane::testing {
namespace {

std::string reductions(std::string_view dtype, std::string_view shape, std::string_view axes) {
  return fmt::format(
      "input x : {0}[{1}]; output s = sum(x, axes=[{2}]); output m = amin(x, axes=[{2}]);"
      "output i = argmax(x, axes=[{2}])",
      dtype, shape, axes);
}

std::string layer_norm(std::string_view dtype, std::string_view rows, std::string_view columns) {
  return fmt::format(
      "input x : {0}[{1}, {2}]; input w : {0}[{2}]; input b : {0}[{2}];"
      "output y = layer_norm(x, w, b, axis=1, epsilon=1e-5)",
      dtype, rows, columns);
}

TEST_CASE("rows of any length are reduced on a GPU") {
  for (const char* shape : {"37, 3", "9, 32", "5, 100", "3, 1024", "2, 4099"})
    check_exactly(reductions("f32", shape, "1"));
  check_exactly("symbol m; symbol n = 512;" + reductions("f32", "m, n", "1"),
                {{3, 512}, {70, 5}, {1, 3001}, {0, 4}, {4, 0}, {2, 1}});
}

TEST_CASE("columns of any length are reduced on a GPU") {
  for (const char* shape : {"3, 37", "100, 64", "700, 5", "2500, 24"}) check_exactly(reductions("f32", shape, "0"));
  check_exactly("symbol m = 512; symbol n;" + reductions("f32", "m, n", "0"),
                {{512, 16}, {5, 70}, {3001, 1}, {0, 4}, {4, 0}, {1, 2}});
}

TEST_CASE("every dtype is reduced along rows and columns on a GPU") {
  const char* const dtype = GENERATE("u8", "i16", "i64", "f16", "bf16", "f64");
  check_exactly(reductions(dtype, "6, 264", "1"));
  check_exactly(reductions(dtype, "150, 24", "0"));
  check_exactly(
      fmt::format("input x : {}[5, 40]; output p = prod(x, axes=[1]);"
                  "output any = amax(lt(x, 1), axes=[0])",
                  dtype));
}

TEST_CASE("reductions that are split among blocks lose no term") {
  const Scheduling split = {.choices = {{"split", GENERATE(2, 8)}}};
  check_exactly("symbol n = 70000;" + reductions("i64", "n", "0"), {{0}, {5}, {32768}, {70001}}, split);
  check_exactly(reductions("f32", "9001, 3", "0"), {{}, {}}, split);
  check_exactly(reductions("bf16", "7, 5, 1208", "0, 2"), {{}, {}}, split);
}

TEST_CASE("random reductions and scans are right under any schedule", "[fuzz][reductions]") {
  for (const uint64_t seed : gpu_fuzz_seeds(30)) {
    CAPTURE(seed);
    Dice dice(seed);
    const auto size = [&](int64_t most) {
      return dice.one_in(2) ? dice.between(1, most) : 8 * dice.between(1, most / 8);
    };
    ir::Sizes sizes = {dice.between(1, 5), size(24), size(dice.one_in(2) ? 40 : 700)};
    dice.shuffle(sizes);
    const bool symbolic = dice.one_in(3);
    const std::string shape = symbolic ? "a, b, c" : fmt::format("{}, {}, {}", sizes[0], sizes[1], sizes[2]);
    const char* const dtype = dice.among({"f32", "f32", "bf16", "f64"});
    const char* const axes = dice.among({"0", "1", "2", "0, 2", "1, 2", "0, 1", "0, 1, 2"});
    const int64_t axis = dice.below(3);
    const std::string input = fmt::format("input x : {}[{}];", dtype, shape);
    const std::array texts = {
        reductions(dtype, shape, axes),
        input + fmt::format("output y = variance(x, axes=[{}], correction=0); output z = neg(x)", axes),
        input + fmt::format("output y = softmax(x, axis={})", axis),
        input + fmt::format("output y = {}(x, axis={})", dice.among({"cumsum", "cumargmax"}), axis)};
    const std::string text =
        fmt::format("symbol a = {}; symbol b = {}; symbol c = {};", sizes[0], sizes[1], sizes[2]) + dice.among(texts);
    check_exactly({hir(text), {sizes, {sizes[1], sizes[2], sizes[0]}}}, seed, random_scheduling(dice));
  }
}

TEST_CASE("rows and columns on a GPU keep their own values from one pass to the next") {
  const int axis = GENERATE(1, 2);
  const std::string text = fmt::format("symbol n; input x : f32[2, n, 40]; output y = softmax(tanh(x), axis={})", axis);
  check_exactly(text, {{0}, {1}, {45}});
  for (uint64_t seed = 0; seed < 3; ++seed) check_exactly(text, {{45}}, {.seed = seed});
}

TEST_CASE("softmax on a GPU is right for rows that stay in registers and those that do not") {
  for (const char* type : {"f32[9, 7]", "bf16[5, 768]", "f32[3, 4096]", "f16[2, 50257]"})
    check_exactly(fmt::format("input x : {}; output y = log_softmax(x, axis=1)", type));
}

TEST_CASE("layer norm and its gradients are right on a GPU") {
  const char* const dtype = GENERATE("f32", "bf16");
  check_closely(joint_graph(hir(layer_norm(dtype, "130", "96"))));
  check_closely(joint_graph(hir("symbol m; symbol n;" + layer_norm(dtype, "m", "n"))), {{33, 64}, {3, 1001}, {0, 8}});
}

TEST_CASE("batch norm and its gradients are right on a GPU") {
  check_closely(joint_graph(hir("input x : f32[4, 6, 14, 14]; input w : f32[6]; input b : f32[6];"
                                "output y = batch_norm(x, w, b, epsilon=1e-5)")),
                {{}}, {.multiprocessors = GENERATE(1, 132)});
}

TEST_CASE("the zero divided by zero of an idle thread stays out of a sum") {
  check_exactly("input x : f32[40, 6]; output y = sum(div(x, x), axes=[1])");
}

TEST_CASE("a float32 sum of millions of equal terms keeps its accuracy on a GPU") {
  const int64_t rows = on_real_gpu() ? 1'000'003 : 4001;
  const Runner run = cuda_runner(hir(
      fmt::format("input row : f32[1, 1021]; output s = sum(broadcast(row, shape=[{}, 1021]), axes=[0, 1])", rows)));
  const ir::Array row = make_array(DType::Float32, {1, 1021}, std::vector(1021, 0.7));
  CHECK(run({row}, {})[0][0].real() == Approx(rows * 1021 * 0.7).epsilon(1e-5));
}

TEST_CASE("large reductions on a GPU agree with the CPU", only_on_real_gpu()) {
  const char* const shape = GENERATE("4096, 1024", "3, 1000003", "500000, 8");
  for (const char* axes : {"0", "1", "0, 1"})
    check_closely(hir(reductions("f32", shape, axes)), {{}}, {}, {.slack = 4, .against_cpu = true});
}

TEST_CASE("large norms and losses on a GPU agree with the CPU", only_on_real_gpu()) {
  const char* const dtype = GENERATE("f32", "bf16");
  check_closely(joint_graph(hir(layer_norm(dtype, "4096", "768"))), {{}}, {}, {.against_cpu = true});
  check_closely(
      joint_graph(hir(fmt::format(
          "input x : {}[64, 50257]; input t : i64[64]; output y = cross_entropy(x, t, ignore_index=7)", dtype))),
      {{}}, {}, {.against_cpu = true});
}

}  // namespace
}  // namespace hagane::testing
