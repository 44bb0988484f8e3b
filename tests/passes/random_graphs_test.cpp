#include "ir/rewrite.h"
#include "ir/text.h"
#include "ir/verifier.h"
#include "passes/optimize.h"
#include "passes/partition.h"
#include "tests/catch.h"
#include "tests/support/arrays.h"
#include "tests/support/fuzzing.h"
#include "tests/support/joint_graph.h"

namespace hagane::testing {
namespace {

using ir::Array;
using ir::Graph;

Runner optimized_runner(const Graph& graph) {
  const Graph optimized = passes::optimize(graph, {});
  verify(optimized);
  return [optimized](std::vector<Array> inputs, const ir::Sizes& symbols) {
    return run_interpreted(optimized, std::move(inputs), symbols);
  };
}

/// What the joint graph would give: its outputs, and its inputs afterwards.
std::vector<Array> run_halves(const passes::Partition& halves, const std::vector<Array>& inputs,
                              const ir::Sizes& symbols) {
  const auto tangents = inputs.begin() + std::ssize(halves.forward.inputs());
  const std::vector<Array> forward = run_interpreted(halves.forward, {inputs.begin(), tangents}, symbols);
  const auto primals = forward.begin() + std::ssize(halves.forward.outputs);
  const auto saved = primals - halves.saved_values;

  std::vector<Array> handed_over;
  for (const int input : halves.saved_inputs) handed_over.push_back(primals[input]);
  handed_over.insert(handed_over.end(), saved, primals);
  handed_over.insert(handed_over.end(), tangents, inputs.end());
  const std::vector<Array> backward = run_interpreted(halves.backward, handed_over, symbols);

  std::vector<Array> results(forward.begin(), saved);
  results.insert(results.end(), backward.begin(), backward.begin() + std::ssize(halves.backward.outputs));
  results.insert(results.end(), primals, forward.end());
  results.insert(results.end(), tangents, inputs.end());
  return results;
}

}  // namespace

TEST_CASE("optimising a random graph keeps its results", "[fuzz]") {
  for (const uint64_t seed : fuzz_seeds(300)) {
    RandomGraph sample = random_graph(seed, false);
    if (seed % 3 == 2) sample.graph = joint_graph(sample.graph);
    const std::string problem = find_disagreement(sample, seed, optimized_runner);
    INFO(problem);
    REQUIRE(problem.empty());
  }
}

TEST_CASE("optimising a random graph a second time finds nothing more", "[fuzz]") {
  for (const uint64_t seed : fuzz_seeds(300)) {
    const Graph once = passes::optimize(joint_graph(random_graph(seed).graph), {});
    CAPTURE(seed);
    REQUIRE(to_string(passes::optimize(once, {})) == to_string(once));
  }
}

TEST_CASE("the halves of a random joint graph give the same bits as the whole", "[fuzz]") {
  for (const uint64_t seed : fuzz_seeds(150)) {
    const auto [primal, runs] = random_graph(seed, false);
    const Graph joint = passes::optimize(joint_graph(primal), {});
    const passes::Partition halves = passes::partition_by_min_cut(joint, static_cast<int>(primal.inputs().size()),
                                                                  static_cast<int>(primal.outputs.size()));
    CAPTURE(seed);
    verify(halves.forward);
    verify(halves.backward);
    for (const ir::Sizes& symbols : runs) {
      const std::vector<Array> inputs = random_inputs(joint, symbols, seed);
      const bool same = run_halves(halves, inputs, symbols) == run_interpreted(joint, inputs, symbols);
      REQUIRE(same);
    }
  }
}

}  // namespace hagane::testing
