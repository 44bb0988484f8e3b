// Branches, loops, external functions and block kernels, from their text to compiled code.

#include "ir/external.h"
#include "ir/verifier.h"
#include "tests/catch.h"
#include "tests/support/arrays.h"
#include "tests/support/block_graph.h"
#include "tests/support/compiled_runner.h"
#include "tests/support/hir.h"
#include "tests/support/temporary_folder.h"

namespace hagane::testing {
namespace {

using Reals = std::vector<double>;

ir::Graph stored_graph() { return ir::parse_graph(contents_of("tests/ir/version1_callees.hir")); }

void shift(const ir::ExternalCall& call) {
  for (int64_t i = 0; i < call.operands[0].sizes[0]; ++i) {
    static_cast<float*>(call.results[0].data)[i] =
        static_cast<float*>(call.operands[0].data)[i] + static_cast<float>(call.numbers[0].real());
  }
}

}  // namespace

TEST_CASE("the callees of a file of version 1 mean what they always did, interpreted and compiled") {
  const ir::Graph graph = ir::parse_graph(to_string(stored_graph()));
  verify(graph);
  CHECK(to_string(graph, false) == to_string(stored_graph(), false));
  const std::vector<ir::Array> inputs = {make_array(DType::Float32, {3}, {1, -2, 3}),
                                         make_array(DType::Float32, {}, {-30})};
  const Runner compiled = compiled_runner(graph);
  CHECK_THROWS_WITH(compiled(inputs, {3}), ContainsSubstring("test::shift"));

  ir::bind_external("test::shift", ir::ExternalMemory::Host, shift);
  for (const auto& results : {run_interpreted(graph, inputs, ir::Sizes{3}), compiled(inputs, {3})}) {
    CHECK(elements_of(results[0]) == Reals{-1, 2, -3});
    CHECK(elements_of(results[1]) == Reals{2});
    CHECK(elements_of(results[2]) == Reals{15.5, 11.5, 7.5});
  }
  for (const codegen::Target& target : varied_targets()) {
    const Runner runner = compiled_runner_for(graph, target);
    for (const int64_t size : {1, 17, 300}) {
      const std::vector<ir::Array> more = {uniform_array(DType::Float32, {size}, size),
                                           make_array(DType::Float32, {}, {1000})};
      CHECK(runner(more, {size}) == run_interpreted(graph, more, ir::Sizes{size}));
    }
  }
  ir::bind_external("test::shift", ir::ExternalMemory::Host, {});
}

TEST_CASE("a random graph gives the same inside a branch") {
  for (const uint64_t seed : fuzz_seeds(40)) {
    auto [inner, runs] = random_graph(seed, false);
    inner.updates.clear();
    if (inner.outputs.empty()) continue;
    RandomGraph outer = {{}, runs};
    ir::Graph& graph = outer.graph;
    graph.symbols = inner.symbols;
    std::vector<ir::Value> operands = {graph.add_input("which", {DType::Bool, {}})};
    for (const ir::Port& input : inner.inputs())
      operands.push_back(graph.add_input(input.name, inner.type(input.value)));
    const ir::NodeId call =
        graph.add(ir::Op::Call, operands, ir::call_attributes({ir::Callee::Kind::Branch, {inner, inner}}, {})).node;
    for (int i = 0; i < std::ssize(inner.outputs); ++i) graph.outputs.push_back({inner.outputs[i].name, {call, i}});
    const std::string problem = find_disagreement(outer, seed, compiled_runner);
    INFO(problem);
    CHECK(problem.empty());
  }
}

TEST_CASE("a random graph gives the same as a block kernel, if it can be one") {
  int checked = 0;
  for (const uint64_t seed : fuzz_seeds(400)) {
    const std::optional<RandomGraph> sample = as_block_kernel(random_graph(seed, false));
    if (!sample) continue;
    const codegen::Target target = varied_targets()[checked++ % varied_targets().size()];
    const std::string problem =
        find_disagreement(*sample, seed, [&](const ir::Graph& graph) { return compiled_runner_for(graph, target); });
    INFO(problem);
    CHECK(problem.empty());
  }
  CHECK(checked > 20);
}

TEST_CASE("a damaged callee is a graph or a user's error, never a crash") {
  const std::string original = contents_of("tests/ir/version1_callees.hir");
  int refused = 0;
  for (size_t start = 0, end = 0; (end = original.find('\n', start)) != std::string::npos; start = end + 1) {
    for (const std::string& text : {original.substr(0, start) + original.substr(end), original.substr(0, end),
                                    original.substr(0, end + 1) + original.substr(start)}) {
      try {
        verify(ir::parse_graph(text));
      } catch (const Error& error) {
        CHECK_THAT(error.what(), !ContainsSubstring("internal"));
        ++refused;
      }
    }
  }
  CHECK(refused > 100);
  std::string nested;
  for (int depth = 0; depth < 100; ++depth) nested += "callee c = branch {;";
  CHECK_THROWS_WITH(hir(nested), ContainsSubstring("regions nest more than 64 deep"));
}

}  // namespace hagane::testing
