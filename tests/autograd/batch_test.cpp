#include "autograd/batch.h"

#include "ir/interpreter.h"
#include "ir/text.h"
#include "ir/verifier.h"
#include "tests/catch.h"
#include "tests/support/arrays.h"
#include "tests/support/dice.h"
#include "tests/support/expectation.h"
#include "tests/support/fuzzing.h"

namespace hagane::testing {
namespace {

constexpr int64_t kExamples = 3;

ir::Array stacked(const std::vector<ir::Array>& examples) {
  ir::Sizes sizes = examples[0].sizes();
  sizes.insert(sizes.begin(), kExamples);
  ir::Array all(examples[0].dtype(), sizes);
  auto next = all.bytes().begin();
  for (const ir::Array& example : examples) next = std::ranges::copy(example.bytes(), next).out;
  return all;
}

ir::Array example_of(const ir::Array& all, int64_t index) {
  ir::Array one(all.dtype(), ir::Sizes(all.sizes().begin() + 1, all.sizes().end()));
  std::ranges::copy(all.bytes().subspan(index * one.bytes().size(), one.bytes().size()), one.bytes().begin());
  return one;
}

}  // namespace

TEST_CASE("a random graph, batched, gives each example what it gives that example alone") {
  for (const uint64_t seed : fuzz_seeds(300)) {
    auto [graph, runs] = random_graph(seed, false);
    graph.updates.clear();
    INFO("seed " << seed << '\n' << to_string(graph));
    std::vector<std::vector<ir::Array>> examples;
    for (int64_t i = 0; i < kExamples; ++i) examples.push_back(random_inputs(graph, runs[0], seed + i));

    Dice dice(seed);
    std::vector<bool> mapped;
    std::vector<ir::Array> inputs;
    for (size_t input = 0; input < graph.inputs().size(); ++input) {
      mapped.push_back(dice.below(3) > 0);
      std::vector<ir::Array> column;
      for (std::vector<ir::Array>& example : examples)
        column.push_back(mapped.back() ? example[input] : example[input] = examples[0][input]);
      inputs.push_back(mapped.back() ? stacked(column) : column[0]);
    }
    const ir::Graph batched = autograd::batch(graph, mapped, kExamples);
    verify(batched);
    const std::vector<ir::Array> results = run_interpreted(batched, inputs, runs[0]);
    for (int64_t i = 0; i < kExamples; ++i) {
      std::vector<ir::Array> own;
      for (size_t output = 0; output < graph.outputs.size(); ++output) own.push_back(example_of(results[output], i));
      own.insert(own.end(), examples[i].begin(), examples[i].end());
      REQUIRE(Expectation(graph, examples[i], runs[0]).mismatch(own).empty());
    }
  }
}

}  // namespace hagane::testing
