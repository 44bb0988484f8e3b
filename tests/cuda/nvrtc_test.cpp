// test_nvrtc.py runs this, with HAGANE_NVRTC naming the real library and HAGANE_TEST_CUBINS a disk cache.

#include <cstdlib>

#include "ir/text.h"
#include "tests/catch.h"
#include "tests/cuda/fuzz_samples.h"

namespace hagane::testing {
namespace {

void check_cubins(const RandomGraph& sample, uint64_t seed) {
  constexpr std::array<codegen::gpu::Target, 2> kTargets = {{{80, 108, 163 << 10}, {90, 132, 227 << 10}}};
  INFO("seed " << seed << ":\n" << to_string(sample.graph, false));
  for (const codegen::gpu::Target& target : kTargets) {
    const CudaCompiled compiled = compile_for(sample.graph, target, fuzzed_scheduling(seed));
    for (const runtime::cuda::Step& step : compiled.program->steps()) {
      if (const auto* const launch = std::get_if<runtime::cuda::Launch>(&step.work))
        REQUIRE(launch->module->image().starts_with("\177ELF"));
    }
  }
}

TEST_CASE("the real NVRTC compiles the fuzzer's graphs for sm_80 and sm_90", "[.][nvrtc]") {
  if (const char* const folder = std::getenv("HAGANE_TEST_CUBINS")) setenv("HAGANE_CACHE_DIR", folder, /*replace=*/1);
  for (const uint64_t seed : fuzz_seeds(kFuzzedGraphs)) check_cubins(fuzzed_graph(seed), seed);
  for (const uint64_t seed : fuzz_seeds(kFuzzedImageGraphs)) check_cubins(fuzzed_image_graph(seed), seed);
}

}  // namespace
}  // namespace hagane::testing
