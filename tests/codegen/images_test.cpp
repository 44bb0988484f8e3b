#include "ir/text.h"
#include "tests/catch.h"
#include "tests/support/compiled_runner.h"
#include "tests/support/joint_graph.h"
#include "tests/support/random_images.h"

namespace hagane::testing {

TEST_CASE("compiled random networks on images agree with the interpreter", "[fuzz][images]") {
  for (const uint64_t seed : fuzz_seeds(150)) {
    RandomGraph sample = random_image_graph(seed);
    if (seed % 2 == 1) sample.graph = joint_graph(sample.graph);
    std::string problem;
    {
      INFO("seed " << seed << ":\n" << to_string(sample.graph, false));  // shown only if a kernel crashes
      problem = find_disagreement(sample, seed, compiled_runner);
    }
    INFO(problem);
    CHECK(problem.empty());
  }
}

}  // namespace hagane::testing
