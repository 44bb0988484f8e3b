#include "passes/partition.h"

#include <array>
#include <bit>

#include "ir/term.h"
#include "passes/flow_network.h"
#include "passes/optimize.h"
#include "tests/catch.h"
#include "tests/support/dice.h"
#include "tests/support/hir.h"
#include "tests/support/joint_graph.h"

namespace hagane::testing {
namespace {

using ir::Graph;
using ir::Op;
using passes::Partition;

Partition split(const Graph& primal) {
  return passes::partition_by_min_cut(passes::optimize(joint_graph(primal), {}),
                                      static_cast<int>(primal.inputs().size()),
                                      static_cast<int>(primal.outputs.size()));
}

std::string saved_types(const Partition& partition) {
  std::string types;
  for (const ir::Port& saved : std::span(partition.forward.outputs).last(partition.saved_values)) {
    types += (types.empty() ? "" : " ") + to_string(partition.forward.type(saved.value));
  }
  return types;
}

}  // namespace

TEST_CASE("pointwise work on an input is recomputed, and nothing is saved") {
  const Partition halves = split(hir("input x : f32[64]; input unused : f32[64]; output y = sin(exp(tanh(x)))"));
  CHECK(halves.saved_values == 0);
  CHECK(halves.saved_inputs == std::vector{0});
  CHECK(count_nodes(halves.backward, Op::Tanh) == 1);
}

TEST_CASE("a matmul is not recomputed, and what follows it is saved in its smallest form") {
  const std::string layer = "input x : f32[8, 16]; input w : f32[16, 32]; h = matmul(x, w); output y = ";
  const Partition smooth = split(hir(layer + "sin(cos(h))"));
  CHECK(saved_types(smooth) == "f32[8, 32]");
  CHECK(count_nodes(smooth.backward, Op::Matmul) == 2);
  CHECK(saved_types(split(hir(layer + "relu(h)"))) == "bool[8, 32]");
}

TEST_CASE("a norm saves its statistics and not its normalised input") {
  const Partition halves = split(hir(R"(
    symbol n
    input x : f32[n, 128]
    input w : f32[128]
    output y = layer_norm(x, w, w, axis=1, epsilon=1e-5)
  )"));
  CHECK(saved_types(halves) == "f32[s0, 1] f32[s0, 1]");
}

TEST_CASE("a value is saved once, however many views of it the backward pass reads") {
  const Partition halves = split(hir(R"(
    input x : f32[8, 8]
    h = matmul(x, x)
    output y = matmul(permute(h, axes=[1, 0]), reshape(h, shape=[8, 8]))
  )"));
  CHECK(saved_types(halves) == "f32[8, 8]");
  CHECK(halves.forward.producer(halves.forward.outputs[1].value).op == Op::Matmul);
}

TEST_CASE("a dropout mask is drawn again from the old value of the counter") {
  const Partition halves = split(hir(R"(
    input x : f32[1000]
    input seed : i64[]
    input counter : i64[]
    output y = select(lt(uniform(seed, counter, dtype=f32, shape=[1000]), 0.5), x, 0)
    update counter = add(counter, 1)
  )"));
  CHECK(halves.saved_inputs == std::vector{1});
  CHECK(saved_types(halves) == "i64[]");
  CHECK(halves.forward.updates.size() == 1);
  CHECK(count_nodes(halves.backward, Op::Philox) == 1);
}

TEST_CASE("sizes are weighed at their hints") {
  const auto saved_at = [](int n, int m) {
    return saved_types(split(hir(fmt::format(R"(
      symbol n = {}
      symbol m = {}
      input a : f32[n, 64]
      input x : f32[m, 1]
      picked = gather(detach(sum(a, axes=[1])), cast(x, dtype=i64), axes=[0], wrap=false)
      output y = mul(x, picked)
    )",
                                             n, m))));
  };
  CHECK(saved_at(10, 1000) == "f32[s0, 1]");
  CHECK(saved_at(1000, 10) == "f32[s1, 1]");
}

TEST_CASE("recomputation waits until it is needed") {
  const Partition halves = split(hir(R"(
    input x : f32[8, 8]
    input w : f32[8, 8]
    output y = matmul(detach(w), add(sin(x), w))
  )"));
  const Graph& backward = halves.backward;
  const auto position = [&](Op op) {
    ir::NodeId id = 0;
    while (id < backward.size() && backward[id].op != op) ++id;
    return id;
  };
  CHECK(position(Op::Matmul) < position(Op::Cos));
}

TEST_CASE("a residual chain of 30,000 layers is partitioned") {
  Graph graph;
  ir::Term y(graph, graph.add_input("x", {DType::Float32, {8, 8}}));
  const ir::Term w = detach(ir::Term(graph, graph.add_input("w", {DType::Float32, {8, 8}})));
  for (int i = 0; i < 30'000; ++i) y = y + sin(matmul(y, w));
  graph.outputs.push_back({"y", y.value()});
  CHECK(split(graph).saved_values == 30'000);
}

TEST_CASE("the minimum cut is the cheapest of all cuts, and of those the closest to the sink") {
  constexpr int kVertices = 8;
  Dice dice(1);
  for (int round = 0; round < 200; ++round) {
    std::vector<std::array<int64_t, 3>> edges(20);
    passes::FlowNetwork network(kVertices);
    for (auto& [from, to, capacity] : edges) {
      from = dice.below(kVertices);
      to = dice.below(kVertices);
      capacity = dice.below(5);
      network.add_edge(static_cast<int>(from), static_cast<int>(to), capacity);
    }
    const auto price = [&](unsigned sink_side) {
      int64_t cost = 0;
      for (const auto& [from, to, capacity] : edges) cost += (~sink_side >> from & sink_side >> to & 1) * capacity;
      return std::pair(cost, std::popcount(sink_side));
    };
    unsigned best = 2;  // the source is vertex 0, and the sink vertex 1
    for (unsigned side = 2; side < 1U << kVertices; side += 4) best = price(side) < price(best) ? side : best;

    const std::vector<bool> found = network.min_cut(0, 1);
    for (int vertex = 0; vertex < kVertices; ++vertex) REQUIRE(found[vertex] == ((best >> vertex & 1) != 0));
  }
}

}  // namespace hagane::testing
