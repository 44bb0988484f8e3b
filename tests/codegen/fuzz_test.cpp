// HAGANE_FUZZ_GRAPHS sets the number of graphs, and HAGANE_FUZZ_SEED the first one's seed.

#include "ir/text.h"
#include "tests/catch.h"
#include "tests/support/compiled_runner.h"
#include "tests/support/joint_graph.h"

namespace hagane::testing {

TEST_CASE("compiled random graphs agree with the interpreter", "[fuzz]") {
  const std::vector<codegen::Target> targets = varied_targets();
  for (const uint64_t seed : fuzz_seeds(500)) {
    RandomGraph sample = random_graph(seed);
    if (seed % 5 == 4) sample.graph = joint_graph(sample.graph);
    std::string problem;
    {
      INFO("seed " << seed << ":\n" << to_string(sample.graph, false));  // shown only if a kernel crashes
      const codegen::Target& target = targets[seed % 2 == 0 ? 0 : seed / 2 % targets.size()];
      problem =
          find_disagreement(sample, seed, [&](const ir::Graph& graph) { return compiled_runner_for(graph, target); });
    }
    INFO(problem);
    CHECK(problem.empty());
  }
}

}  // namespace hagane::testing
