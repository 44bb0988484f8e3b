#include "autograd/differentiate.h"

#include <cmath>

#include "ir/interpreter.h"
#include "ir/term.h"
#include "tests/catch.h"
#include "tests/support/arrays.h"
#include "tests/support/hir.h"
#include "tests/support/joint_graph.h"

namespace hagane::testing {
namespace {

using ir::Graph;
using ir::Op;
using Reals = std::vector<double>;

/// The gradient of the sum of `expression` at the vector x.
Reals gradient_at(const std::string& expression, const Reals& x, DType dtype = DType::Float32) {
  const Graph joint = joint_graph(hir(fmt::format("input x : {}[{}]; output y = {}", dtype, x.size(), expression)));
  ir::Array tangent(joint.type(joint.outputs[0].value), {});
  for (int64_t i = 0; i < tangent.count(); ++i) tangent.set(i, {DType::Int64, 1});
  std::vector inputs = {make_array(dtype, {std::ssize(x)}, x), tangent};
  return elements_of(interpret(joint, inputs).at(1));
}

}  // namespace

TEST_CASE("kinks and ties get PyTorch's gradients") {
  CHECK(gradient_at("abs(x)", {-2, 0, 3}) == Reals{-1, 0, 1});
  CHECK(gradient_at("relu(x)", {-2, 0, 3}) == Reals{0, 0, 1});
  CHECK(gradient_at("leaky_relu(x, alpha=0.25)", {-2, 0, 3}) == Reals{0.25, 0.25, 1});
  CHECK(gradient_at("elu(x, alpha=2)", {0, 3}) == Reals{2, 1});
  CHECK(gradient_at("maximum(x, 1)", {0, 1, 2}) == Reals{0, 0.5, 1});
  CHECK(gradient_at("minimum(1, x)", {0, 1, 2}) == Reals{1, 0.5, 0});
  CHECK(gradient_at("amax(x, axes=[0])", {4, 1, 4}) == Reals{0.5, 0, 0.5});
  CHECK(gradient_at("pow(x, 0)", {0, 2}) == Reals{0, 0});
  CHECK(gradient_at("pow(x, 2)", {0, -2}) == Reals{0, -4});
  CHECK(gradient_at("pow(0, x)", {0, 2}) == Reals{0, 0});
  CHECK(gradient_at("copysign(x, -1)", {0, 2}) == Reals{0, -1});
  CHECK(gradient_at("prod(x, axes=[0])", {2, 0, 3}) == Reals{0, 6, 0});
  CHECK(gradient_at("prod(x, axes=[0])", {0, 0, 3}) == Reals{0, 0, 0});
}

TEST_CASE("an empty view gives no gradient, wherever it starts") {
  const int offset = GENERATE(-1, 1, 2);
  CHECK(gradient_at(fmt::format("strided(x, offset={}, shape=[0], strides=[0])", offset), {3, 4}) == Reals{0, 0});
}

TEST_CASE("saturating activations have finite gradients far past the overflow of exp") {
  const std::string activation = GENERATE("gelu(x, approximate=true)", "gelu(x, approximate=false)", "silu(x)",
                                          "softplus(x, beta=1, threshold=20)", "elu(x, alpha=1)");
  CHECK(gradient_at(activation, {-6000, -130, 130, 6000}) == Reals{0, 0, 1, 1});
}

TEST_CASE("a 16-bit derivative rounds once") {
  const double x = 0.8125;
  const double y = ir::Literal(DType::BFloat16, std::tanh(x)).real();
  CHECK(gradient_at("tanh(x)", {x}, DType::BFloat16)[0] == ir::Literal(DType::BFloat16, 1 - y * y).real());
}

TEST_CASE("gradients pass through casts between floats, and stop at detach and integers") {
  CHECK(gradient_at("mul(cast(x, dtype=f64), 3)", {1}, DType::Float16) == Reals{3});
  CHECK(gradient_at("mul(x, detach(x))", {5}) == Reals{5});
  CHECK(gradient_at("mul(x, cast(cast(x, dtype=i32), dtype=f32))", {2.5}) == Reals{2});
  CHECK(joint_graph(hir("input x : f32[2]; input unused : f32[2]; output y = detach(x)")).outputs.size() == 1);
}

TEST_CASE("a fully masked row of attention sends back zeros") {
  const Graph joint = joint_graph(hir(R"(
    input x : f32[2, 2]
    scale = constant(1) : f32[]
    mask = constant(-inf) : f32[2, 2]
    output y = attention(x, x, x, scale, mask, causal=false)
  )"));
  std::vector inputs(2, uniform_array(DType::Float32, {2, 2}, 1));
  CHECK(elements_of(interpret(joint, inputs)[1]) == Reals(4, 0));
  inputs.resize(4, inputs[0]);
  CHECK(elements_of(interpret(joint_graph(joint), inputs)[2]) == Reals(4, 0));
}

TEST_CASE("only the gradients that lead to a target are built, with their node's origin") {
  Graph graph = hir(R"(
    input x : f32[4, 3]
    input w : f32[3, 2]
    input g : f32[4, 2]
    h = tanh(x)
    y = matmul(h, w) @ linear "model.cpp":7
    output y
  )");
  const ir::NodeId forward = graph.size();
  const std::vector outputs = {graph.outputs[0].value};
  const std::vector tangents = {graph.inputs()[2].value};
  const ir::Value target = GENERATE(ir::Value{1}, ir::Value{3});
  const ir::Value gradient = autograd::differentiate(graph, outputs, tangents, std::vector{target}).at(0);
  CHECK(graph.type(gradient) == graph.type(target));
  CHECK(graph.size() == forward + 2);  // a transpose and a matmul
  CHECK(place(graph.producer(gradient).origin) == "model.cpp:7");
}

TEST_CASE("the gradients of views that tile a value are joined, not padded and added") {
  const std::string view = GENERATE("slice(x, axis=1, size=4, start={}, step=1)",
                                    "strided(x, offset={}, shape=[2, n, 2], strides=[2, 12, 1])");
  const auto part = [&](int start) { return fmt::format(fmt::runtime(view), start); };
  const Graph joint = joint_graph(
      hir(fmt::format("symbol n; input x : f32[n, 12]; output y = mul({}, add({}, {}))", part(4), part(0), part(8))));
  CHECK(count_nodes(joint, Op::Concat) == 1);
  CHECK(count_nodes(joint, Op::Overwrite) == 0);
  CHECK(count_nodes(joint, Op::Add) == 1);
}

TEST_CASE("a chain of 100,000 nodes is differentiated") {
  Graph graph;
  ir::Term y(graph, graph.add_input("x", {DType::Float64, {}}));
  for (int i = 0; i < 100'000; ++i) y = -y;
  graph.outputs.push_back({"y", y.value()});
  std::vector inputs(2, make_array(DType::Float64, {}, {3}));
  CHECK(elements_of(interpret(joint_graph(graph), inputs)[1]) == Reals{3});
}

}  // namespace hagane::testing
