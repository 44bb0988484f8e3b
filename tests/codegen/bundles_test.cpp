#include <algorithm>

#include "passes/optimize.h"
#include "passes/plan.h"
#include "tests/catch.h"
#include "tests/support/compiled_runner.h"
#include "tests/support/descent.h"
#include "tests/support/hir.h"

namespace hagane::testing {
namespace {

/// Checks the results, and gives the number of members of each launch.
std::vector<size_t> checked_members(const std::string& text, const std::vector<ir::Sizes>& runs = {{}}) {
  const RandomGraph sample = {hir(text), runs};
  const std::string problem = find_disagreement(sample, 1, compiled_runner);
  INFO(problem);
  CHECK(problem.empty());
  std::vector<size_t> members;
  for (const passes::Launch& launch : passes::plan(passes::optimize(sample.graph, {})).launches)
    members.push_back(launch.bundle ? launch.bundle->members.size() : 1);
  return members;
}

TEST_CASE("an optimizer's step is one launch, whatever the shapes of its parameters") {
  CHECK(checked_members(descent({"3", "7, 5", "300, 401", "64", "6, 4"})) == std::vector<size_t>{5});
  CHECK(checked_members(descent({"40", "40", "5, 8"})) == std::vector<size_t>{3});
}

TEST_CASE("a map of symbolic length stays out of a bundle") {
  CHECK(checked_members("symbol n\n" + descent({"3", "n", "20"}), {{0}, {50}}) == std::vector<size_t>{2, 1});
}

TEST_CASE("a bundle's arguments are bounded") {
  const std::vector<size_t> members = checked_members(descent(std::vector<std::string>(300, "2")));
  REQUIRE(members.size() == 2);
  CHECK(members[0] + members[1] == 300);
}

TEST_CASE("a map does not move past what it needs, or past a reader of what it overwrites") {
  const std::string inputs = "input a : f32[9]; input w : f32[8, 8]; input x : f32[4, 8]; update a = mul(a, 0.5);";
  CHECK(checked_members(inputs + "output y = matmul(x, w); update w = mul(w, 0.5)").size() == 3);
  CHECK(checked_members(inputs + "y = matmul(x, w); output y; update x = mul(y, 0.5)").size() == 3);
}

TEST_CASE("a bundle writes no input before every check has passed") {
  const passes::Plan plan = passes::plan(hir(R"(
    input a : f32[9]; input b : f32[20]; input table : f32[100]; input index : i64[8]
    output y = neg(a)
    output z = gather(table, index, axes=[0], wrap=false)
    update b = neg(b))"));
  REQUIRE(plan.launches.size() == 3);
  CHECK(plan.launches[1].kernel.fallible());
  CHECK(plan.launches[2].after == 2);
}

TEST_CASE("kernels that differ only in their offsets share their code") {
  const std::string body = GENERATE(as<std::string>(), "add(matmul(h{0}, w), {1})", "matmul(add(h{0}, {1}), w)",
                                    "matmul({1}, softmax(h{0}, axis=1))", "cumsum(add(h{0}, {1}), axis=0)");
  std::string text = "input x : f32[200, 5]; input w : f32[5, 5]; input h0 : f32[5, 5];";
  std::string states = "h0";
  for (int step = 0; step < 40; ++step) {
    const std::string item = fmt::format("slice(x, axis=0, size=5, start={}, step=-1)", 5 * step + 4);
    text += fmt::format("h{} = tanh({});", step + 1, fmt::format(fmt::runtime(body), step, item));
    states += fmt::format(", h{}", step + 1);
  }
  text += fmt::format("output y = concat({}, axis=1)", states);
  CHECK(checked_members(text).size() >= 40);
  CHECK(codegen::compile(hir(text), {}).distinct_kernels < 10);
}

}  // namespace
}  // namespace hagane::testing
