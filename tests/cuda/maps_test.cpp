#include "tests/catch.h"
#include "tests/cuda/checks.h"
#include "tests/cuda/every_op.h"
#include "tests/cuda/real_gpu.h"
#include "tests/support/arrays.h"
#include "tests/support/compiled_runner.h"
#include "tests/support/descent.h"
#include "tests/support/expectation.h"
#include "tests/support/hir.h"
#include "tests/support/pointwise_cases.h"

namespace hagane::testing {
namespace {

/// On every pair of edge values, as vectors and then one by one.
void check_every_op(DType dtype) {
  const auto [graph, calls] = every_op(dtype);
  const Runner run = cuda_runner(graph);
  const std::vector<ir::Literal> edges = edge_values(dtype);
  const int64_t pairs = std::ssize(edges) * std::ssize(edges);
  for (const int64_t n : {pairs / 16 * 16 + 16, pairs | 1}) {
    std::vector inputs(2, ir::Array(dtype, {n}));
    for (int64_t i = 0; i < n; ++i) {
      inputs[0].set(i, edges[i % edges.size()]);
      inputs[1].set(i, edges[i / edges.size() % edges.size()]);
    }
    const Expectation expectation(graph, inputs, {&n, 1}, passes::Processor::Gpu);
    const std::vector<ir::Array> results = run(inputs, {n});
    std::vector<ir::Array> one_changed;
    for (const Bounded& expected : expectation.results()) one_changed.push_back(expected.value);
    for (size_t i = 0; i < calls.size(); ++i) {
      one_changed[i] = results[i];
      INFO(calls[i] << " on " << n << " of " << to_string(dtype) << ", with " << edges.size() << " edge values");
      CHECK(expectation.mismatch(one_changed) == "");  // NOLINT(readability-container-size-empty): it shows the text
      one_changed[i] = expectation.results()[i].value;
    }
  }
}

TEST_CASE("every pointwise op on integers agrees with its definition on a GPU") {
  check_every_op(GENERATE(DType::Bool, DType::UInt8, DType::Int8, DType::Int16, DType::Int32, DType::Int64));
}

TEST_CASE("every pointwise op on 16-bit floats agrees with its definition on a GPU") {
  check_every_op(GENERATE(DType::Float16, DType::BFloat16));
}

TEST_CASE("every pointwise op on wide floats agrees with its definition on a GPU") {
  check_every_op(GENERATE(DType::Float32, DType::Float64));
}

TEST_CASE("a GPU draws the random bits of the CPU") {
  const ir::Graph graph = hir(fmt::format(
      "symbol n; input seed : i64[]; input stream : i64[]; output y = uniform(seed, stream, dtype={}, shape=[3, n])",
      GENERATE("f16", "bf16", "f32", "f64")));
  const std::vector inputs = {make_array(DType::Int64, {}, {-0x1p60}), make_array(DType::Int64, {}, {12345})};
  for (const int64_t n : {1, 333, 1024}) {
    const bool same_bits = cuda_runner(graph)(inputs, {n}) == compiled_runner(graph)(inputs, {n});
    CHECK(same_bits);
  }
  check_exactly("input seed : i64[]; input stream : i64[]; output y = normal(seed, stream, dtype=f32, shape=[999])");
}

TEST_CASE("a product and a sum of the user's round apart on a GPU") {
  check_exactly(fmt::format("input a : {0}[999]; input b : {0}[999]; output y = sub(mul(a, b), mul(b, add(a, 1e-3)))",
                            GENERATE("f16", "f32", "f64")),
                {{}, {}, {}, {}});
}

TEST_CASE("transposing maps on a GPU are right at ragged edges") {
  const std::string text = fmt::format(
      "symbol m = 128; symbol n = 128; input a : {0}[2, m, n]; input b : {0}[2, n, m];"
      "output y = sub(permute(a, axes=[0, 2, 1]), b)",
      GENERATE("f32", "i8", "bf16", "f64"));
  const Runs runs = {{64, 32}, {150, 17}, {1, 135}, {0, 3}};
  check_exactly(text, runs);
  check_exactly(text, runs, {.seed = text.size(), .multiprocessors = 1});
}

TEST_CASE("vectors on a GPU read neither past a slice nor from a misaligned start") {
  const int start = GENERATE(0, 1, 4);
  const int step = GENERATE(1, 3);
  check_exactly(fmt::format("input x : f16[5, {}]; output y = neg(slice(x, axis=1, size=64, start={}, step={}))",
                            start + 63 * step + 1, start, step));
}

TEST_CASE("broadcasts, joins and updates in place are right on a GPU") {
  check_exactly(R"(
    symbol n
    input x : bf16[n, 40]
    input row : bf16[1, 40]
    input column : f32[n, 1]
    input cache : bf16[n + 3, 40]
    y = mul(cast(add(x, broadcast(row, shape=[n, 40])), dtype=f32), broadcast(column, shape=[n, 40]))
    output joined = concat(y, neg(y), column, axis=1)
    update cache = overwrite(cache, x, offset=80, strides=[40, 1]))",
                {{0}, {1}, {64}, {77}}, {.multiprocessors = GENERATE(1, 132)});
}

TEST_CASE("large maps on a GPU agree with the CPU", only_on_real_gpu()) {
  const char* const dtype = GENERATE("f32", "bf16");
  check_closely(hir(fmt::format("symbol m = 2048; symbol n = 2048; input a : {0}[m, n]; input b : {0}[n, m];"
                                "output y = gelu(a, approximate=true); output z = add(permute(a, axes=[1, 0]), b)",
                                dtype)),
                {{2048, 2048}, {1999, 1031}}, {}, {.against_cpu = true});
}

TEST_CASE("indices on a GPU reach past 32 bits", only_on_real_gpu()) {
  const Runner run = cuda_runner(hir("symbol n; output y = sum(shr(iota(axis=0, shape=[n]), 31), axes=[0])"));
  CHECK(run({}, {(int64_t{1} << 32) + 5})[0][0].integer() == (int64_t{1} << 31) + 10);
}

TEST_CASE("an optimizer's step on a GPU is a launch for the aligned parameters and one for the others") {
  const std::string text = descent({"3", "7, 5", "30, 400", "64", "6, 4", "1001", "4096"});
  CHECK(compile_for_cuda(hir(text)).program->steps().size() == 2);
  check_exactly(text);
  check_exactly(descent(std::vector<std::string>(300, "2")));
}

}  // namespace
}  // namespace hagane::testing
