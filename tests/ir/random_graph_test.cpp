// The fuzzer is only as good as its graphs and its verdicts.

#include "tests/support/random_graph.h"

#include <cmath>
#include <set>

#include "ir/composites.h"
#include "ir/text.h"
#include "ir/verifier.h"
#include "tests/catch.h"
#include "tests/support/arrays.h"
#include "tests/support/expectation.h"
#include "tests/support/fuzzing.h"

namespace hagane::testing {

TEST_CASE("random graphs are valid, and between them use every primitive and dtype") {
  std::set<ir::Op> ops;
  std::set<DType> dtypes;
  for (uint64_t seed = 0; seed < 500; ++seed) {
    CAPTURE(seed);
    const auto [graph, runs] = random_graph(seed);
    verify(graph);
    for (const ir::Sizes& symbols : runs) check_sizes(graph, symbols);
    const ir::Graph primitives = expand_composites(graph);
    for (ir::NodeId id = 0; id < primitives.size(); ++id) {
      ops.insert(primitives[id].op);
      dtypes.insert(primitives[id].types[0].dtype);
    }
  }
  for (const ir::Op op : ir::all_ops()) {
    CAPTURE(to_string(op));
    CHECK((ops.contains(op) || info(op).kind == ir::OpKind::Composite || info(op).kind == ir::OpKind::Call));
  }
  CHECK(dtypes.size() == ir::kAllDTypes.size());
}

TEST_CASE("most results of random graphs must match bit for bit, and few go unchecked") {
  double results = 0;
  double exact = 0;
  double unknown = 0;
  for (uint64_t seed = 0; seed < 200; ++seed) {
    const auto [graph, runs] = random_graph(seed, false);
    const Expectation expectation(graph, random_inputs(graph, runs[0], seed), runs[0]);
    for (const auto& [value, radius] : std::span(expectation.results()).first(graph.outputs.size())) {
      if (radius.empty()) continue;
      results += 1;
      exact += static_cast<double>(std::ranges::count(radius, 0)) / static_cast<double>(radius.size());
      unknown += static_cast<double>(std::ranges::count(radius, kUnknown)) / static_cast<double>(radius.size());
    }
  }
  CHECK(exact / results > 0.6);
  CHECK(unknown / results < 0.1);
}

TEST_CASE("an expectation allows a sum's rounding, but no slip in an exact op") {
  const ir::Graph graph = ir::parse_graph("hir 1\ninput x : f32[3]\noutput s = sum(x, axes=[0])\noutput p = mul(x, x)");
  const std::vector inputs = {make_array(DType::Float32, {3}, {0.1, 0.2, 0.7})};
  const Expectation expectation(graph, inputs);
  const auto nudged = [&](size_t result, double factor) {
    std::vector<ir::Array> results = run_interpreted(graph, inputs);
    results[result].set(0, {DType::Float32, results[result][0].real() * factor});
    return expectation.mismatch(results);
  };
  CHECK(nudged(0, 1 + 0x1p-23).empty());
  CHECK_THAT(nudged(0, 1 + 0x1p-19), ContainsSubstring("output s"));
  CHECK_THAT(nudged(1, 1 + 0x1p-23), ContainsSubstring("output p"));
  CHECK_THAT(nudged(2, 1 + 0x1p-23), ContainsSubstring("input x"));
}

TEST_CASE("a disagreement is narrowed down to the node at fault") {
  const RandomGraph sample = {ir::parse_graph(R"(hir 1
    input x : f32[9]
    output a = exp(x)
    output b = add(floor(mul(x, 1.37)), x)
  )"),
                              {{}}};
  const auto faulty = [](const ir::Graph& graph) -> Runner {
    std::string text = to_string(graph);
    if (const size_t at = text.find("floor"); at != std::string::npos) text.replace(at, 5, "ceil");
    return [wrong = ir::parse_graph(text)](std::vector<ir::Array> inputs, const ir::Sizes& symbols) {
      return run_interpreted(wrong, std::move(inputs), symbols);
    };
  };
  CHECK_THAT(find_disagreement(sample, 1, faulty), ContainsSubstring("input x0 : f32[9]\n%1 = floor(x0) : f32[9]\n\n"));
}

TEST_CASE("random graphs survive being printed and parsed", "[fuzz]") {
  for (const uint64_t seed : fuzz_seeds(300)) {
    const ir::Graph graph = random_graph(seed).graph;
    const ir::Graph parsed = ir::parse_graph(to_string(graph));
    CAPTURE(seed);
    REQUIRE(to_string(parsed) == to_string(graph));
    for (ir::NodeId id = 0; id < graph.size(); ++id) REQUIRE((parsed[id].attributes == graph[id].attributes));
  }
}

}  // namespace hagane::testing
