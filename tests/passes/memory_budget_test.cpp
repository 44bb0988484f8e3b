#include "passes/memory_budget.h"

#include <random>
#include <regex>

#include "ir/term.h"
#include "ir/verifier.h"
#include "passes/memory/repack.h"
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

TEST_CASE("gradients that are added to inputs do not wait for each other") {
  const Graph graph = hir(R"(
    input x : f32[512, 512]; input a : f32[512, 512]; input b : f32[512, 512]; input c : f32[512, 512]
    da = matmul(x, x)
    db = matmul(x, neg(x))
    dc = matmul(neg(x), x)
    update a = add(a, da); update b = add(b, db); update c = add(c, dc)
  )");
  CHECK(passes::planned_peak(graph, Processor::Cpu) == 512 * 512 * 4);
}

TEST_CASE("a sum that is added to an input does not keep its operand alive until the last check") {
  const Graph graph = hir(R"(
    input x : f32[65536, 64]; input w : f32[64, 64]; input i : i64[65536, 64]
    input a : f32[64]; input b : f32[64]; input c : f32[64]
    p = matmul(x, w); da = sum(p, axes=[0])
    q = matmul(p, w); db = sum(q, axes=[0])
    r = matmul(q, w); dc = sum(r, axes=[0])
    output y = gather(matmul(r, w), i, axes=[0], wrap=false)
    update a = add(a, reshape(da, shape=[64])); update b = add(b, reshape(db, shape=[64]))
    update c = add(c, reshape(dc, shape=[64]))
  )");
  CHECK(passes::planned_peak(graph, Processor::Cpu) < 3.1 * 65536 * 64 * 4);
}

TEST_CASE("ranges that are placed anew overlap no live one, wait for the last user, and waste less") {
  constexpr int kRanges = 200;
  std::mt19937 random(GENERATE(1, 2, 3));
  passes::Arena arena;
  std::vector<passes::Arena::Range> ranges(kRanges);
  std::vector<passes::Tenancy> tenancies;
  int64_t most_in_use = 0;
  for (int time = 0; time < kRanges; ++time) {
    const bool is_large = random() % 2 == 0;
    ranges[time] = arena.allocate(int64_t{is_large ? 32 : 3} << 20);
    tenancies.push_back({&ranges[time], time, time + 1 + static_cast<int>(random() % (is_large ? 3 : kRanges))});
    int64_t in_use = 0;
    for (const passes::Tenancy& tenancy : tenancies) {
      if (tenancy.last >= time) in_use += tenancy.range->bytes;
      if (tenancy.last == time) arena.release(*tenancy.range, time);
    }
    most_in_use = std::max(most_in_use, in_use);
  }
  int64_t before = 0;
  for (const passes::Arena::Range& range : ranges) before = std::max(before, range.start + range.bytes);
  CHECK(passes::repack(tenancies, most_in_use) < before);

  int clashes = 0;
  for (const auto& [later, first, later_last] : tenancies) {
    for (const auto& [earlier, earlier_first, last] : tenancies) {
      const bool overlap =
          later->start < earlier->start + earlier->bytes && earlier->start < later->start + later->bytes;
      if (earlier_first < first && overlap && (last >= first || later->last_use < last)) ++clashes;
    }
  }
  CHECK(clashes == 0);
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
