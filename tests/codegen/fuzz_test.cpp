// HAGANE_FUZZ_GRAPHS sets the number of graphs, and HAGANE_FUZZ_SEED the first one's seed.

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "codegen/blueprint.h"
#include "ir/text.h"
#include "tests/catch.h"
#include "tests/support/compiled_runner.h"
#include "tests/support/hir.h"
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

TEST_CASE("the guard pages catch a kernel that strays past either end of an intermediate") {
  codegen::Compiled compiled = codegen::compile(hir("input x : f32[8, 8]; output y = matmul(matmul(x, x), x)"), {});
  const auto survives = [&] {
    const pid_t child = fork();
    if (child == 0) {
      std::signal(SIGSEGV, [](int) { _exit(1); });
      try {
        run_guarded(compiled, {ir::Array(DType::Float32, {8, 8})}, {});
      } catch (const Error&) {
        _exit(1);
      }
      _exit(0);
    }
    int status = -1;
    waitpid(child, &status, 0);
    return status == 0;
  };
  CHECK(survives());

  // Only the guarded runs go by the blueprint, so a false one makes the kernels stray there.
  codegen::Blueprint blueprint = *compiled.blueprint;
  passes::PlannedValue& intermediate = blueprint.plan.values[blueprint.plan.launches[0].values.back()];
  const int64_t shift = GENERATE(-4, 4);
  intermediate.placement.offset += shift;
  compiled.blueprint = std::make_shared<const codegen::Blueprint>(blueprint);
  CHECK_FALSE(survives());
}

}  // namespace hagane::testing
