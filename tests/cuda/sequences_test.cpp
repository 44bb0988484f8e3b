// Scans, sorts, gathers and scatters.

#include <fmt/format.h>

#include "tests/catch.h"
#include "tests/cuda/checks.h"
#include "tests/cuda/real_gpu.h"
#include "tests/support/hir.h"

namespace hagane::testing {
namespace {

/// `op` of a base [places, 12] with n rows, which go to places that repeat.
std::string scatter(std::string_view op, std::string_view dtype, int places) {
  return fmt::format(
      "symbol n = 200; input base : {1}[{2}, 12]; input rows : {1}[n, 12]; input any : i64[n, 1];"
      "output y = {0}base, rows, broadcast(rem(any, {2}), shape=[n, 12]), {3}axes=[0], wrap=true)",
      op.starts_with("scatter_") ? fmt::format("{}(", op) : "scatter(", dtype, places,
      op.starts_with("scatter_") ? "" : fmt::format("accumulate={}, ", op == "add"));
}

TEST_CASE("running sums on a GPU are right along rows and columns") {
  const char* const dtype = GENERATE("f32", "i64", "bf16");
  for (const int axis : {0, 1}) {
    check_exactly(
        fmt::format("symbol m = 8; symbol n = 300; input x : {}[m, n]; output y = cumsum(x, axis={})", dtype, axis),
        {{3, 1500}, {70, 5}, {1, 1}, {0, 4}, {4, 0}});
  }
}

TEST_CASE("scans that are split among blocks carry their totals") {
  const std::string text =
      fmt::format("symbol n = 30000; input x : f32[2, n]; output y = {}(x, axis=1)", GENERATE("cumsum", "cumargmax"));
  check_exactly(text, {{20011}, {3}}, {.choices = {{"split", 4}}});
  for (uint64_t seed = 0; seed < 3; ++seed) check_exactly(text, {{2500}}, {.seed = seed});
}

TEST_CASE("recurrences on a GPU keep their order") {
  const char* const call = GENERATE("scan(tanh(x), x, axis=1)", "cumprod(x, axis=0)", "logcumsumexp(x, axis=1)",
                                    "cumargmin(x, axis=1)", "tanh(cumsum(neg(x), axis=1))");
  check_exactly(fmt::format("input x : f32[9, 70]; output y = {}", call));
}

TEST_CASE("sorts on a GPU are stable at any length") {
  const char* const setting = GENERATE("f32", "i8", "f64", "bf16");
  check_exactly(fmt::format("symbol n; symbol k; input x : {}[3, n];"
                            "output y = argsort(x, axis=1, descending={}, size=k)",
                            setting, setting[0] == 'f'),
                {{0, 0}, {1, 1}, {2, 2}, {9, 3}, {100, 100}, {1025, 1025}, {2500, 7}});
}

TEST_CASE("sorts on a GPU are right for any size of chunk") {
  const Scheduling chunks = {.choices = {{"chunk", GENERATE(8, 256)}}};
  check_exactly("input x : i32[700, 3]; output y = argsort(x, axis=0, descending=false, size=700)", {{}, {}}, chunks);
  check_exactly("input x : f16[40, 13]; output y = argsort(x, axis=1, descending=true, size=4)", {{}, {}}, chunks);
}

TEST_CASE("the last of the rows that a GPU scatters to one place stays") {
  check_exactly(scatter("write", GENERATE("f32", "bool", "bf16"), 17), {{200}, {0}, {1}},
                {.choices = {{"share_rows", GENERATE(0, 1)}}});
}

TEST_CASE("scatters on a GPU add every repeated row") {
  const char* const dtype = GENERATE("f32", "f64", "f16", "bf16", "i8", "i16", "i32", "i64");
  check_exactly(scatter("add", dtype, 17), {{200}, {0}, {1}, {40}});
}

TEST_CASE("reducing scatters on a GPU combine every repeated row") {
  const char* const op = GENERATE("scatter_mul", "scatter_max", "scatter_min");
  check_exactly(scatter(op, GENERATE("f32", "f16", "i16", "i64"), 31), {{100}, {50}});
}

TEST_CASE("gathers on a GPU take rows and single elements") {
  check_exactly(R"(
    symbol n
    input table : f16[50, 64]
    input any : i32[n, 1]
    output rows = gather(table, broadcast(rem(any, 50), shape=[n, 64]), axes=[0], wrap=true)
    output best = gather(table, argmax(table, axes=[1]), axes=[1], wrap=false))",
                {{0}, {1}, {77}});
}

TEST_CASE("large scans, sorts and scatters on a GPU agree with the CPU", only_on_real_gpu()) {
  const std::string text =
      GENERATE(as<std::string>(), "input x : f32[3, 1000003]; output y = cumsum(x, axis=1)",
               "input x : f32[2048, 1000]; output y = cumsum(x, axis=0); output i = cumargmax(x, axis=1)",
               "input x : f32[1000003]; output y = argsort(x, axis=0, descending=false, size=1000003)",
               "input x : bf16[64, 50257]; output y = argsort(x, axis=1, descending=true, size=50)",
               scatter("add", "f32", 97), scatter("add", "i64", 97), scatter("write", "f32", 97));
  check_closely(hir(text), {text.starts_with("symbol") ? ir::Sizes{100'000} : ir::Sizes{}}, {}, {.against_cpu = true});
}

}  // namespace
}  // namespace hagane::testing
