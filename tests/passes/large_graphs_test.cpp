#include "ir/term.h"
#include "passes/flow_network.h"
#include "passes/optimize.h"
#include "passes/plan.h"
#include "tests/catch.h"
#include "tests/support/hir.h"
#include "tests/support/small_stack.h"

namespace hagane::testing {
namespace {

using ir::Op;
using ir::Term;

Term add_matrix(ir::Graph& graph, const std::string& name) {
  return {graph, graph.add_input(name, {DType::Float32, {8, 8}})};
}

TEST_CASE("a barrier on a long chain of views is optimised on a small stack") {
  ir::Graph graph;
  Term x = add_matrix(graph, "x");
  for (int step = 0; step < 5000; ++step) x = transpose(reshape(x, {2, 32}));
  graph.outputs.push_back({"y", x.emit(Op::Barrier, {x}).value()});
  on_small_stack([&] { graph = passes::optimize(graph, {}); });
  CHECK(count_nodes(graph, Op::Barrier) == 1);
}

TEST_CASE("no kernel of a wide graph has more than 64 buffers") {
  ir::Graph graph;
  const Term shared = exp(add_matrix(graph, "x"));
  for (int i = 0; i < 2000; ++i)
    graph.outputs.push_back({fmt::format("y{}", i), (shared * add_matrix(graph, fmt::format("x{}", i))).value()});
  const passes::Plan plan = passes::plan(graph);
  for (const passes::Launch& launch : plan.launches) REQUIRE(launch.kernel.buffers.size() <= 64);
}

// Augmenting paths would take ten billion steps for either.
TEST_CASE("a minimum cut is found along a chain that many paths enter, or leave") {
  constexpr int kLinks = 200'000;
  constexpr int kSource = kLinks;
  constexpr int kSink = kLinks + 1;
  const bool paths_enter = GENERATE(false, true);
  passes::FlowNetwork network(kLinks + 2);
  for (int link = 0; link < kLinks; ++link) {
    network.add_edge(paths_enter ? kSource : link, paths_enter ? link : kSink, 1);
    if (link > 0) network.add_edge(link - 1, link, 2 * kLinks);
  }
  network.add_edge(paths_enter ? kLinks - 1 : kSource, paths_enter ? kSink : 0, 2 * kLinks);
  CHECK(std::ranges::count(network.min_cut(kSource, kSink), true) == (paths_enter ? kLinks + 1 : 1));
}

}  // namespace
}  // namespace hagane::testing
