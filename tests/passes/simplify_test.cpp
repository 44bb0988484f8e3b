#include "ir/term.h"
#include "ir/verifier.h"
#include "passes/optimize.h"
#include "tests/catch.h"
#include "tests/support/arrays.h"
#include "tests/support/fuzzing.h"
#include "tests/support/hir.h"

namespace hagane::testing {
namespace {

using ir::Graph;

constexpr std::string_view kPrelude = R"(
  symbol n
  input x : f32[n, 6]
  input h : f16[n, 6]
  input k : i32[n, 6]
  input row : f32[n, 1]
  input patch : f32[n, 2]
  input nothing : f32[n, 0]
  input divisor : i32[1, 1]
  two = constant(2) : f32[6, n]
  zeros = constant(0) : f32[2, n, 6]
  written = overwrite(x, patch, offset=1, strides=[6, 2])
)";

/// The ops that are left of `expression`, in order, once it has been checked that they give the same results.
std::string simplified(const std::string& expression) {
  const Graph graph = hir(std::string(kPrelude) + "output y = " + expression);
  const Graph result = passes::optimize(graph, {});
  verify(result);
  const auto prepare = [](const Graph& any) -> Runner {
    return [optimized = passes::optimize(any, {})](std::vector<ir::Array> inputs, const ir::Sizes& symbols) {
      return run_interpreted(optimized, std::move(inputs), symbols);
    };
  };
  CHECK(find_disagreement({graph, {{0}, {1}, {2}, {3}, {4}, {5}, {6}, {7}}}, 0, prepare).empty());

  std::string ops;
  for (ir::NodeId id = 0; id < result.size(); ++id) {
    if (result[id].op != ir::Op::Input) ops += (ops.empty() ? "" : " ") + std::string(to_string(result[id].op));
  }
  return ops;
}

void check_all(std::initializer_list<std::pair<std::string, std::string>> cases) {
  for (const auto& [expression, ops] : cases) {
    CAPTURE(expression);
    CHECK(simplified(expression) == ops);
  }
}

}  // namespace

TEST_CASE("equal values are computed once, constants not at all, and the order stays") {
  check_all({
      {"add(exp(x), exp(x))", "exp add"},
      {"add(sin(x), mul(cos(x), sin(x)))", "sin cos mul add"},
      {"mul(x, permute(exp(add(two, two)), axes=[1, 0]))", "constant mul"},
      {"select(lt(two, 1), sin(two), permute(x, axes=[1, 0]))", "permute"},
      {"size(size=6)", "constant"},
  });
}

TEST_CASE("exact identities apply") {
  check_all({
      {"mul(1, div(x, 1))", ""},
      {"sub(add(x, -0.0), 0)", ""},
      {"add(k, 0)", ""},
      {"neg(neg(detach(x)))", ""},
      {"div(x, -8)", "constant mul"},
      {"cast(cast(h, dtype=f32), dtype=f16)", ""},
      {"amax(row, axes=[1])", ""},
      {"sum(row, axes=[1])", "constant add"},
  });
}

TEST_CASE("identities of real numbers do not") {
  check_all({
      {"add(x, 0)", "constant add"},
      {"sub(0, x)", "constant sub"},
      {"mul(x, 0)", "constant mul"},
      {"sub(x, x)", "sub"},
      {"eq(x, x)", "eq"},
      {"log(exp(x))", "exp log"},
      {"div(x, 3)", "constant div"},
      {"div(h, 5.9604645e-08)", "constant div"},
      {"div(k, 2)", "constant div"},
      {"cast(cast(x, dtype=bf16), dtype=f32)", "cast cast"},
      {"cast(cast(k, dtype=f32), dtype=i32)", "cast cast"},
  });
}

TEST_CASE("small constant powers become products and roots") {
  check_all({
      {"pow(x, 0)", "constant"},
      {"pow(x, 1)", ""},
      {"pow(k, 2)", "mul"},
      {"pow(h, 3)", "cast mul mul cast"},
      {"pow(x, 0.5)", "constant add constant eq constant select sqrt"},
      {"pow(x, -0.5)", "constant add constant eq constant select sqrt constant div"},
      {"pow(x, -1)", "constant div"},
      {"pow(x, -2)", "mul constant div"},
      {"pow(k, -1)", "constant pow"},
  });
}

TEST_CASE("chains of views merge") {
  check_all({
      {"reshape(reshape(x, shape=[6 * n]), shape=[n, 6])", ""},
      {"permute(permute(x, axes=[1, 0]), axes=[1, 0])", ""},
      {"permute(row, axes=[1, 0])", "reshape"},
      {"slice(slice(x, axis=1, size=5, start=5, step=-1), axis=1, size=2, start=1, step=2)", "slice"},
      {"slice(concat(x, exp(patch), axis=1), axis=1, size=2, start=6, step=1)", "exp"},
      {"permute(broadcast(divisor, shape=[n, 4]), axes=[1, 0])", "broadcast"},
  });
}

TEST_CASE("a strided view becomes plain views where it can") {
  check_all({
      {"strided(x, offset=0, shape=[n, 2, 3], strides=[6, 3, 1])", "reshape"},
      {"strided(x, offset=0, shape=[6, n], strides=[1, 6])", "permute"},
      {"strided(x, offset=2, shape=[n, 3], strides=[6, 1])", "slice"},
      {"strided(row, offset=0, shape=[n, 5], strides=[1, 0])", "broadcast"},
      {"strided(x, offset=0, shape=[n, 4, 3], strides=[6, 1, 1])", "strided"},
  });
}

TEST_CASE("what an overwrite hides or has just written is not read back") {
  check_all({
      {"strided(written, offset=1, shape=[n, 2], strides=[6, 2])", ""},
      {"slice(written, axis=1, size=2, start=1, step=2)", ""},
      {"slice(written, axis=1, size=2, start=1, step=1)", "overwrite slice"},
      {"overwrite(exp(x), reshape(x, shape=[6, n]), offset=0, strides=[1, 6])", "reshape permute"},
      {"overwrite(exp(x), x, offset=5, strides=[6, -1])", "constant overwrite"},
  });
}

TEST_CASE("parts that are padded with zeros and added are joined, in the order that they are wanted in") {
  const auto turned = [](std::string_view offset) {
    return fmt::format(
        "permute(overwrite(zeros, reshape({}, shape=[1, n, 6]), offset={}, "
        "strides=[6 * n, 6, 1]), axes=[1, 0, 2])",
        offset == "0" ? "x" : "exp(x)", offset);
  };
  CHECK_THAT(simplified(fmt::format("add({}, {})", turned("0"), turned("6 * n"))),
             ContainsSubstring("concat") && !ContainsSubstring("permute") && !ContainsSubstring("overwrite"));
  CHECK_THAT(simplified(fmt::format("add({}, {})", turned("0"), turned("3 * n"))), !ContainsSubstring("concat"));
}

TEST_CASE("empty values cost nothing") {
  check_all({
      {"exp(nothing)", "constant"},
      {"amax(nothing, axes=[1])", "constant"},
      {"prod(nothing, axes=[1])", "constant"},
      {"matmul(nothing, permute(nothing, axes=[1, 0]))", "constant"},
      {"concat(nothing, x, nothing, axis=1)", ""},
      {"overwrite(x, nothing, offset=0, strides=[6, 1])", ""},
  });
}

TEST_CASE("work on repeated elements moves before the broadcast, unless it could then fail for nothing") {
  check_all({
      {"mul(x, exp(add(broadcast(row, shape=[n, 6]), 1)))", "constant add exp broadcast mul"},
      {"div(7, or(broadcast(divisor, shape=[4, 4]), 1))", "constant or constant div broadcast"},
      {"div(7, or(broadcast(divisor, shape=[n, 4]), 1))", "constant or broadcast constant div"},
  });
}

TEST_CASE("a constant division by zero is left to fail at run time") {
  const Graph graph = passes::optimize(hir("one = constant(1) : i32[2]; output y = div(one, 0)"), {});
  CHECK_THROWS_WITH(run_interpreted(graph, {}), "div: integer division by zero");
}

TEST_CASE("a chain of 100,000 nodes is simplified") {
  Graph graph;
  ir::Term y(graph, graph.add_input("x", {DType::Float32, {1, 1}}));
  y = broadcast(y, {2, 3});
  for (int i = 0; i < 50'000; ++i) y = transpose(sin(y));
  graph.outputs.push_back({"y", y.value()});
  CHECK(passes::optimize(graph, {}).size() == 50'002);
}

TEST_CASE("the log records the passes that changed something") {
  std::vector<std::pair<std::string, std::string>> stages;
  const passes::PassLog log([&](std::string_view stage, std::string_view /*extension*/, std::string_view text) {
    stages.emplace_back(stage, text);
  });
  const Graph result = passes::optimize(hir("input x : f32[2]; output y = exp(mul(x, 1))"), log);
  REQUIRE(stages.size() == 1);
  CHECK(stages[0].first == "simplify");
  CHECK_THAT(stages[0].second, ContainsSubstring("# simplify: 4 nodes to 2 in "));
  CHECK(to_string(ir::parse_graph(stages[0].second)) == to_string(result));
}

}  // namespace hagane::testing
