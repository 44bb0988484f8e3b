// HAGANE_FUZZ_GRAPHS sets the number of graphs, and HAGANE_FUZZ_SEED the first one's seed.

#include "tests/catch.h"
#include "tests/cuda/checks.h"
#include "tests/cuda/fuzz_samples.h"

namespace hagane::testing {

TEST_CASE("random graphs on a GPU agree with the interpreter", "[fuzz][graphs]") {
  for (const uint64_t seed : gpu_fuzz_seeds(kFuzzedGraphs))
    check_exactly(fuzzed_graph(seed), seed, fuzzed_scheduling(seed));
}

TEST_CASE("random networks on images on a GPU agree with the interpreter", "[fuzz][images]") {
  for (const uint64_t seed : gpu_fuzz_seeds(kFuzzedImageGraphs))
    check_exactly(fuzzed_image_graph(seed), seed, fuzzed_scheduling(seed));
}

}  // namespace hagane::testing
