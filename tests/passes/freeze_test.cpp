#include "passes/freeze.h"

#include <cmath>
#include <numeric>

#include "ir/verifier.h"
#include "passes/optimize.h"
#include "passes/plan.h"
#include "tests/catch.h"
#include "tests/support/arrays.h"
#include "tests/support/fuzzing.h"
#include "tests/support/hir.h"

namespace hagane::testing {
namespace {

using ir::Graph;
using ir::Op;
using passes::Frozen;

Frozen freeze(const Graph& graph, const std::vector<int>& weights) {
  Frozen frozen = passes::freeze(graph, weights, {64, 96, 32}, {});
  verify(frozen.once);
  verify(frozen.each_call);
  return frozen;
}

std::vector<int> all_but_first(const Graph& graph) {
  std::vector<int> weights(graph.inputs().size() - 1);
  std::iota(weights.begin(), weights.end(), 1);
  return weights;
}

Frozen freeze(const Graph& graph) { return freeze(graph, all_but_first(graph)); }

/// What the whole graph would give: its outputs, and its inputs afterwards.
std::vector<ir::Array> run_frozen(const Frozen& frozen, const std::vector<int>& weights, std::vector<ir::Array> inputs,
                                  const ir::Sizes& symbols) {
  const auto pick = [&](const std::vector<int>& positions) {
    std::vector<ir::Array> picked(positions.size());
    std::ranges::transform(positions, picked.begin(), [&](int position) { return inputs[position]; });
    return picked;
  };
  const std::vector<ir::Array> folded = run_interpreted(frozen.once, pick(weights));
  std::vector<ir::Array> arguments = pick(frozen.kept_inputs);
  arguments.insert(arguments.end(), folded.begin(), folded.begin() + std::ssize(frozen.once.outputs));

  std::vector<ir::Array> results = run_interpreted(frozen.each_call, arguments, symbols);
  const size_t outputs = frozen.each_call.outputs.size();
  for (size_t i = 0; i < frozen.kept_inputs.size(); ++i) inputs[frozen.kept_inputs[i]] = results[outputs + i];
  results.resize(outputs);
  results.insert(results.end(), inputs.begin(), inputs.end());
  return results;
}

std::vector<std::string> stored_types(const Frozen& frozen) {
  std::vector<std::string> types;
  for (const ir::Port& output : frozen.once.outputs) types.push_back(to_string(frozen.once.type(output.value)));
  return types;
}

int count_kernels(const Graph& graph) {
  return static_cast<int>(passes::plan(passes::optimize(graph, {})).launches.size());
}

/// The greatest difference between the outputs of the two, as a share of the greatest element. Symbols are 2.
double error_of(const Frozen& frozen, const Graph& graph) {
  const ir::Sizes symbols(graph.symbols.size(), 2);
  std::vector<ir::Array> inputs;
  for (const ir::Port& input : graph.inputs()) {
    const ir::Array blank(graph.type(input.value), symbols);
    inputs.push_back(uniform_array(blank.dtype(), blank.sizes(), inputs.size(), input.name == "variance" ? 0.5 : -2));
  }
  const std::vector<ir::Array> got = run_frozen(frozen, all_but_first(graph), inputs, symbols);
  const std::vector<ir::Array> wanted = run_interpreted(graph, inputs, symbols);
  double error = 0;
  double scale = 0;
  for (size_t output = 0; output < graph.outputs.size(); ++output) {
    REQUIRE(got[output].sizes() == wanted[output].sizes());
    const std::vector<double> ours = elements_of(got[output]);
    const std::vector<double> theirs = elements_of(wanted[output]);
    for (size_t i = 0; i < ours.size(); ++i) {
      error = std::isnan(ours[i]) ? HUGE_VAL : std::max(error, std::abs(ours[i] - theirs[i]));
      scale = std::max(scale, std::abs(theirs[i]));
    }
  }
  return error / scale;
}

TEST_CASE("freezing a random graph keeps its results", "[fuzz]") {
  const auto prepare = [](const Graph& graph) -> Runner {
    std::vector<int> weights;
    for (int input = 1; input < std::ssize(graph.inputs()); ++input) {
      if (std::ranges::all_of(graph.type(graph.inputs()[input].value).shape, &ir::Expr::is_constant) &&
          std::ranges::count(graph.updates, input, &ir::Update::input) == 0)
        weights.push_back(input);
    }
    return [weights, frozen = freeze(graph, weights)](std::vector<ir::Array> inputs, const ir::Sizes& symbols) {
      return run_frozen(frozen, weights, std::move(inputs), symbols);
    };
  };
  for (const uint64_t seed : fuzz_seeds(300)) {
    const std::string problem = find_disagreement(random_graph(seed, false), seed, prepare);
    INFO(problem);
    REQUIRE(problem.empty());
  }
}

TEST_CASE("frozen weights are stored in panels that a matmul reads in place") {
  using Types = std::vector<std::string>;
  const auto [rows, columns, types, kernels] = GENERATE(table<std::string, int, Types, int>({
      {"5", 32, {"f32[2, 12, 16]"}, 1},
      {"n", 72, {"f32[3, 12, 24]"}, 1},
      {"5", 48, {"f32[2, 12, 24]"}, 1},
      {"200", 48, {"f32[3, 12, 16]"}, 1},
      {"1", 7, {"f32[1, 12, 7]"}, 1},
      {"9", 35, {"f32[1, 12, 35]"}, 1},
      {"1", 35, {"f32[2, 12, 16]", "f32[1, 12, 3]"}, 2},
  }));
  const Graph graph = hir(fmt::format(
      "symbol n; input x : f32[{}, 12]; input w : f32[{}, 12]; output y = matmul(x, permute(w, axes=[1, 0]))", rows,
      columns));
  const Frozen frozen = freeze(graph);
  CHECK(stored_types(frozen) == types);
  CHECK(count_kernels(frozen.each_call) == kernels);
  CHECK(error_of(frozen, graph) == 0);
}

TEST_CASE("packed weights are kept once, and as narrow as they were") {
  const Graph graph = hir(R"(
    symbol n
    input x : f32[n, 3, 32]
    input w : bf16[1, 32, 32]
    wide = broadcast(cast(w, dtype=f32), shape=[n, 32, 32])
    output y = matmul(matmul(x, wide), wide))");
  const Frozen frozen = freeze(graph);
  CHECK(stored_types(frozen) == std::vector<std::string>{"bf16[1, 2, 32, 16]"});
  CHECK(count_kernels(frozen.each_call) == 2);
  CHECK(error_of(frozen, graph) == 0);
}

TEST_CASE("weights that are only repeated are not spelled out") {
  const Frozen frozen =
      freeze(hir("input x : f32[3, 32]; input w : f32[1, 16]; output y = matmul(x, broadcast(w, shape=[32, 16]))"));
  CHECK(frozen.once.outputs.empty());
}

TEST_CASE("products of the same few rows with frozen weights are one matmul") {
  const auto [rows, matmuls] = GENERATE(table<std::string, int>({{"2", 2}, {"33", 4}, {"n", 4}}));
  const Graph graph = hir(fmt::format(R"(
    symbol n
    input x : f32[{}, 128]
    input wq : f32[128, 128]
    q = matmul(x, wq)
    input wk : f32[160, 128]
    output k = relu(matmul(x, permute(wk, axes=[1, 0])))
    input wv : f32[128, 128]
    output y = matmul(add(q, matmul(x, wv)), wq))",
                                      rows));
  const Frozen frozen = freeze(graph);
  CHECK(count_nodes(frozen.each_call, Op::Matmul) == matmuls);
  CHECK(error_of(frozen, graph) == 0);
}

constexpr std::string_view kStatistics =
    "input g : f32[6]; input b : f32[6]; input mean : f32[6]; input variance : f32[6]";

TEST_CASE("a batch norm folds into the filters before it and one bias") {
  const int groups = GENERATE(1, 2, 6);
  const std::string bias = GENERATE("", "b, ");
  const Graph graph = hir(fmt::format(R"(
    symbol n
    input x : f32[n, 6, 5, 4]
    input w : f32[6, {}, 3, 2]
    {}
    c = convolution(x, w, {}dilation=[1, 1], groups={}, padding=[1, 0], stride=[1, 1])
    output y = batch_norm_eval(c, g, b, mean, variance, epsilon=1e-5))",
                                      6 / groups, kStatistics, bias, groups));
  const Frozen frozen = freeze(graph);
  CHECK(frozen.kept_inputs == std::vector{0});
  CHECK(frozen.once.outputs.size() == 2);
  CHECK(error_of(frozen, graph) < 1e-6);
}

TEST_CASE("scales fold into a matmul only if they belong to its columns and nothing else reads it") {
  const auto [ending, steps] = GENERATE(table<std::string, int>({
      {"output y = batch_norm_eval(p, g, b, mean, variance, epsilon=1e-5)", 1},
      {"output y = div(sub(mul(across, add(p, across)), 3), across)", 1},
      {"output y = mul(p, broadcast(reshape(g, shape=[6, 1]), shape=[6, 6]))", 1},
      {"output y = mul(sub(across, p), across)", 2},
      {"output y = mul(p, across); output p", 1},
      {"output y = mul(p, x)", 1},
  }));
  const Graph graph = hir(fmt::format(R"(
    input x : f32[6, 6]
    input w : f32[6, 6]
    {}
    across = broadcast(reshape(g, shape=[1, 6]), shape=[6, 6])
    p = matmul(x, w)
    {})",
                                      kStatistics, ending));
  CAPTURE(ending);
  const Frozen frozen = freeze(graph);
  int found = 0;
  for (const Op op : {Op::Add, Op::Sub, Op::Mul, Op::Div}) found += count_nodes(frozen.each_call, op);
  CHECK(found == steps);
  CHECK(count_nodes(frozen.each_call, Op::Matmul) == 1);
  CHECK(error_of(frozen, graph) < 1e-6);
}

Graph convolution(std::string_view image, int depth, int width, std::string_view settings) {
  return hir(
      fmt::format("symbol n; input x : f32[{0}]; input w : f32[{2}, {1}, 3, 3]; input b : f32[{2}];"
                  "output y = relu(convolution(x, w, b, groups=1, {3}))",
                  image, depth, width, settings));
}

constexpr std::string_view kSame = "dilation=[1, 1], padding=[1, 1], stride=[1, 1]";

TEST_CASE("Winograd's tiles are as large as the work can pay for") {
  const auto points = [](const Graph& graph) { return stored_types(freeze(graph))[0].substr(0, 7); };
  CHECK(points(convolution("1, 64, 56, 56", 64, 64, kSame)) == "f32[36,");
  CHECK(points(convolution("16, 512, 6, 2", 512, 512, kSame)) == "f32[16,");
  CHECK(points(convolution("1, 512, 7, 7", 512, 512, kSame)) == "f32[1, ");  // the filters would arrive too late
  CHECK(points(convolution("1, 3, 56, 56", 3, 64, kSame)) == "f32[1, ");
  CHECK(points(convolution("1, 64, n + 1, 56", 64, 64, kSame)) == "f32[1, ");
  CHECK(points(convolution("1, 64, 56, 56", 64, 64, "dilation=[1, 1], padding=[1, 1], stride=[2, 2]")) == "f32[1, ");
  CHECK(points(convolution("1, 64, 56, 56", 64, 64, "dilation=[2, 2], padding=[1, 1], stride=[1, 1]")) == "f32[1, ");
}

TEST_CASE("Winograd's convolutions stay within their bound") {
  const auto [image, padding, points] = GENERATE(table<std::string, std::string, std::string>({
      {"n, 64, 9, 4", "0, 2", "f32[36,"},
      {"n, 64, 3, 4", "1, 1", "f32[36,"},
      {"n, 128, 4, 4", "0, 0", "f32[16,"},
  }));
  const int depth = std::stoi(image.substr(3));
  Graph graph = convolution(image, depth, 64, fmt::format("dilation=[1, 1], padding=[{}], stride=[1, 1]", padding));
  graph.symbols[0].hint = 1000;
  const Frozen frozen = freeze(graph);
  CHECK(stored_types(frozen)[0].starts_with(points));
  CHECK(error_of(frozen, graph) < 1e-5);
}

TEST_CASE("each of Winograd's transforms is one kernel") {
  const Frozen frozen = freeze(convolution("1, 64, 58, 58", 64, 64, "dilation=[1, 1], padding=[0, 0], stride=[1, 1]"));
  CHECK(count_kernels(frozen.each_call) <= 5);
}

}  // namespace
}  // namespace hagane::testing
