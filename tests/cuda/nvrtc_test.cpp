// test_nvrtc.py runs this, with HAGANE_NVRTC naming the real library and HAGANE_TEST_CUBINS a disk cache.

#include <cstdlib>

#include "ir/text.h"
#include "tests/catch.h"
#include "tests/cuda/every_op.h"
#include "tests/cuda/fuzz_samples.h"

namespace hagane::testing {
namespace {

constexpr codegen::gpu::Target kA100 = {80, 108, 163 << 10};
constexpr codegen::gpu::Target kH100 = {90, 132, 227 << 10};

void check_cubins(const ir::Graph& graph, const codegen::gpu::Target& target, const Scheduling& scheduling = {}) {
  if (const char* const folder = std::getenv("HAGANE_TEST_CUBINS")) setenv("HAGANE_CACHE_DIR", folder, /*replace=*/1);
  INFO(to_string(graph, false));
  const CudaCompiled compiled = compile_for(graph, target, scheduling);
  for (const runtime::cuda::Step& step : compiled.program->steps()) {
    if (const auto* const launch = std::get_if<runtime::cuda::Launch>(&step.work))
      REQUIRE(launch->module->image().starts_with("\177ELF"));
  }
}

TEST_CASE("the real NVRTC compiles the fuzzer's graphs for sm_80 and sm_90", "[.][nvrtc]") {
  for (const codegen::gpu::Target& target : {kA100, kH100}) {
    for (const uint64_t seed : fuzz_seeds(kFuzzedGraphs))
      check_cubins(fuzzed_graph(seed).graph, target, fuzzed_scheduling(seed));
    for (const uint64_t seed : fuzz_seeds(kFuzzedImageGraphs))
      check_cubins(fuzzed_image_graph(seed).graph, target, fuzzed_scheduling(seed));
  }
}

// The stand-in declares CUDA's built-in functions itself, and so cannot tell if NVRTC lacks one.
TEST_CASE("the real NVRTC compiles every pointwise op and atomic update of every dtype", "[.][nvrtc]") {
  const DType dtype = GENERATE(DType::Bool, DType::UInt8, DType::Int8, DType::Int16, DType::Int32, DType::Int64,
                               DType::Float16, DType::BFloat16, DType::Float32, DType::Float64);
  check_cubins(every_op(dtype).first, kH100, {.choices = {{"lanes", 1}}});
  if (element_size(dtype) == 1) return;
  check_cubins(hir(fmt::format("input t : {0}[9]; input x : {0}[99]; input i : i64[99];"
                               "output a = scatter(t, x, i, accumulate=true, axes=[0], wrap=true);"
                               "output b = scatter_mul(t, x, i, axes=[0], wrap=true);"
                               "output c = scatter_max(t, x, i, axes=[0], wrap=true);"
                               "output d = scatter_min(t, x, i, axes=[0], wrap=true)",
                               dtype)),
               kH100);
}

}  // namespace
}  // namespace hagane::testing
