#include "codegen/verify/verify.h"

#include <array>

#include "tests/catch.h"
#include "tests/support/accusation.h"
#include "tests/support/fuzzing.h"
#include "tests/support/joint_graph.h"
#include "tests/support/miscompile.h"

namespace hagane::testing {
namespace {

std::string accusation_of(const ir::Graph& graph) { return accusation({graph, {{}}}, codegen::compile(graph, {}), 2); }

ir::Graph attention(std::string_view scale) {
  return hir(
      fmt::format("input q : f32[8, 67, 4]; input k : f32[8, 67, 4]; input v : f32[8, 67, 4];"
                  "scale = constant({}) : f32[]; output y = attention(q, k, v, scale, causal=true)",
                  scale));
}

TEST_CASE("verify accuses no kernel of a random graph", "[fuzz][verify]") {
  for (const uint64_t seed : fuzz_seeds(40)) {
    RandomGraph sample = random_graph(seed, /*allow_large=*/seed % 8 == 0);
    if (seed % 5 == 4) sample.graph = joint_graph(sample.graph);
    INFO("seed " << seed << ":\n" << to_string(sample.graph, false));
    CHECK(accusation(sample, codegen::compile(sample.graph, {}), seed).empty());
  }
}

TEST_CASE("verify names the first wrong kernel, and none that is right from wrong operands", "[verify]") {
  const ir::Graph graph = three_layers("sin", 13);
  CHECK(accusation_of(graph).empty());
  miscompile(graph, three_layers("cos", 13));
  CHECK_THAT(accusation_of(graph), ContainsSubstring("kernel 1 (matmul+sin) is the first that differs") &&
                                       ContainsSubstring("element 0 of f32[13, 23]"));
}

TEST_CASE("verify accuses a band as a whole", "[verify]") {
  CHECK(accusation_of(joint_graph(attention("0.25"))).empty());
  miscompile(attention("0.375"), attention("0.625"));
  CHECK_THAT(accusation_of(attention("0.375")), ContainsSubstring("kernel 0 or 1 or 2 (attention)"));
}

TEST_CASE("verify blames a pass if every kernel does what the optimised graph says", "[verify]") {
  const RandomGraph captured = {three_layers("exp", 3), {{}}};
  CHECK_THAT(accusation(captured, codegen::compile(three_layers("expm1", 3), {}), 2),
             ContainsSubstring("a pass has changed y"));
}

TEST_CASE_METHOD(FaultFolder, "a call that fails verification leaves its inputs as they were", "[verify]") {
  const auto step = [](std::string_view op) { return hir(fmt::format("input x : f32[1237]; update x = {}(x)", op)); };
  miscompile(step("sin"), step("cos"));
  std::vector<float> x(1237, 0.5F);
  const std::array<void*, 1> inputs = {x.data()};
  CHECK_THROWS_AS(codegen::compile(step("sin"), {}, {.verify = true}).program->run(inputs, {}, {}), codegen::Mismatch);
  CHECK(x == std::vector<float>(1237, 0.5F));
  codegen::compile(step("neg"), {}, {.verify = true}).program->run(inputs, {}, {});
  CHECK(x == std::vector<float>(1237, -0.5F));
}

}  // namespace
}  // namespace hagane::testing
