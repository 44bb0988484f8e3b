#include "passes/memory_budget.h"

#include <regex>

#include "ir/term.h"
#include "ir/verifier.h"
#include "passes/memory/timeline.h"
#include "passes/optimize.h"
#include "passes/plan.h"
#include "passes/simplify.h"
#include "tests/catch.h"
#include "tests/support/arrays.h"
#include "tests/support/fuzzing.h"
#include "tests/support/hir.h"
#include "tests/support/joint_graph.h"

namespace hagane::testing {
namespace {

using ir::Graph;
using ir::Op;
using passes::Processor;

constexpr int kBlocks = 12;

/// The joint graph of a chain of blocks, whose weights are small beside their activations.
Graph chain(int64_t rows) {
  Graph graph;
  const auto input = [&](const ir::Shape& shape) {
    return ir::Term(graph, graph.add_input(fmt::format("x{}", graph.inputs().size()), {DType::Float32, shape}));
  };
  ir::Term y = input({rows, 4});
  for (int block = 0; block < kBlocks; ++block) {
    const ir::Term hidden = sin(matmul(y, input({4, 16})));
    y = matmul(hidden, input({16, 4}));
  }
  graph.outputs.push_back({"y", y.value()});
  return joint_graph(graph);
}

int64_t least_reported(const Graph& graph, Processor processor, std::optional<passes::PrimalPorts> joint) {
  try {
    passes::fit_memory_budget(graph, {1}, processor, joint);
  } catch (const Error& error) {
    std::cmatch found;
    if (std::regex_search(error.what(), found, std::regex("can reach is ([0-9]+) "))) return std::stoll(found[1]);
  }
  return -1;
}

}  // namespace

TEST_CASE("every budget from the least that is reported is met, and a larger one recomputes less") {
  const Processor processor = GENERATE(Processor::Cpu, Processor::Gpu);
  const auto joint =
      GENERATE(std::optional<passes::PrimalPorts>(), std::optional(passes::PrimalPorts{2 * kBlocks + 1, 1}));
  const Graph graph = passes::optimize(chain(4096), {}, processor);
  const int64_t plain = passes::planned_peak(graph, processor, joint);
  const int64_t least = least_reported(graph, processor, joint);
  REQUIRE(least > 0);
  CHECK(least < plain / 4);
  CHECK_THROWS(passes::fit_memory_budget(graph, {least - 1}, processor, joint));

  int matmuls = INT_MAX;
  for (const int64_t budget : {least, (3 * least + plain) / 4, plain}) {
    const Graph fitted = passes::fit_memory_budget(graph, {budget}, processor, joint);
    CHECK(passes::planned_peak(fitted, processor, joint) <= budget);
    CHECK(count_nodes(fitted, Op::Matmul) < matmuls);
    matmuls = count_nodes(fitted, Op::Matmul);
  }
  CHECK(matmuls == count_nodes(graph, Op::Matmul));
}

TEST_CASE("what is computed again behind a barrier joins no kernel of the first time") {
  const Graph graph = passes::optimize(hir(R"(
    input x : f32[128, 128]
    h = exp(x)
    product = matmul(sum(h, axes=[0]), matmul(h, x))
    output y = matmul(product, exp(barrier(x)))
    output z = matmul(product, exp(barrier(x)))
  )"),
                                       {});
  int with_exp = 0;
  for (const passes::Launch& launch : passes::plan(graph).launches)
    with_exp += std::ranges::count(launch.kernel.body, Op::Exp, &ir::Instruction::op) > 0 ? 1 : 0;
  CHECK(count_nodes(graph, Op::Exp) == 3);
  CHECK(with_exp == 3);
}

TEST_CASE("dropping all that can be dropped keeps the results of a random graph", "[fuzz]") {
  int drops = 0;
  for (const uint64_t seed : fuzz_seeds(200)) {
    RandomGraph sample = random_graph(seed, false);
    const int results = static_cast<int>(sample.graph.outputs.size());
    sample.graph = joint_graph(sample.graph);
    const std::string problem = find_disagreement(sample, seed, [&](const Graph& graph) -> Runner {
      const Graph optimized = passes::optimize(graph, {});
      const bool is_split = seed % 2 == 0 && results <= std::ssize(graph.outputs);
      passes::Timeline timeline(optimized, Processor::Cpu, is_split ? std::optional(results) : std::nullopt);
      while (timeline.drop_one()) ++drops;
      const Graph leaner = passes::simplify(timeline.to_graph());
      verify(leaner);
      return [leaner](std::vector<ir::Array> inputs, const ir::Sizes& symbols) {
        return run_interpreted(leaner, std::move(inputs), symbols);
      };
    });
    INFO(problem);
    REQUIRE(problem.empty());
  }
  CHECK(drops > 20);
}

}  // namespace hagane::testing
