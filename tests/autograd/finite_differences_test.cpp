#include <cmath>
#include <set>

#include "ir/interpreter.h"
#include "ir/rewrite.h"
#include "ir/text.h"
#include "ir/verifier.h"
#include "tests/catch.h"
#include "tests/support/arrays.h"
#include "tests/support/hir.h"
#include "tests/support/joint_graph.h"
#include "tests/support/random_images.h"

namespace hagane::testing {
namespace {

using ir::Array;
using ir::Graph;
using ir::Op;

constexpr int64_t kRows = 2;

// Each case gives the outputs, of these values.
constexpr std::string_view kPrelude = R"(
  symbol n
  input x : f64[n, 3]
  input z : f64[n, 3]
  input w : f64[3]
  input b : f64[3]
  input s : f64[]
  positive = add(abs(x), 0.5)
  index = rem(mul(iota(axis=1, shape=[n, 4]), 2), 3)
  distinct = sub(-1, iota(axis=1, shape=[n, 2]))
  label = mul(iota(axis=0, shape=[n]), 2)
  scale = constant(0.7) : f64[]
  pair = slice(z, axis=1, size=2, start=0, step=1)
  square = matmul(x, permute(z, axes=[1, 0]))
)";

const std::vector<std::string> kCases = {
    "neg(x)",
    "abs(x)",
    "floor(x)",
    "ceil(x)",
    "trunc(x)",
    "round(x)",
    "sqrt(positive)",
    "exp(x)",
    "expm1(x)",
    "log(positive)",
    "log1p(positive)",
    "log2(positive)",
    "log10(positive)",
    "tanh(x)",
    "erf(x)",
    "erfc(x)",
    "lgamma(x)",
    "sigmoid(x)",
    "sin(x)",
    "cos(x)",
    "cast(x, dtype=f64)",
    "add(x, z)",
    "sub(x, z)",
    "mul(x, z)",
    "mul(x, x)",
    "div(z, positive)",
    "rem(mul(z, 3), positive)",
    "pow(positive, z)",
    "pow(x, 3)",
    "atan2(x, z)",
    "hypot(x, z)",
    "copysign(x, z)",
    "maximum(x, z)",
    "minimum(x, z)",
    "select(lt(x, 0), mul(x, z), z)",

    "reshape(x, shape=[3, n])",
    "permute(reshape(x, shape=[n, 1, 3]), axes=[2, 0, 1])",
    "broadcast(reshape(w, shape=[1, 3, 1]), shape=[n, 3, 2])",
    "slice(x, axis=1, size=2, start=2, step=-2)",
    "add(slice(x, axis=1, size=2, start=0, step=1), slice(x, axis=1, size=2, start=1, step=1))",
    "mul(slice(x, axis=1, size=1, start=0, step=1), sum(slice(x, axis=1, size=2, start=1, step=1), axes=[1]))",
    "strided(x, offset=1, shape=[2, n], strides=[1, 3])",
    "strided(x, offset=0, shape=[3, 2, 2], strides=[1, 0, 2])",
    "strided(x, offset=5, shape=[2, 2], strides=[-1, -1])",
    "overwrite(mul(x, z), w, offset=5, strides=[-2])",
    "concat(x, mul(x, z), square, axis=1)",
    "gather(x, index, axes=[1], wrap=false)",
    "scatter(x, pair, distinct, accumulate=false, axes=[1], wrap=true)",
    "scatter(x, concat(pair, exp(pair), axis=1), index, accumulate=true, axes=[1], wrap=false)",
    "scatter_mul(x, concat(pair, exp(pair), axis=1), index, axes=[1], wrap=false)",
    "scatter_max(x, concat(pair, sin(pair), axis=1), index, axes=[1], wrap=false)",
    "scatter_min(x, concat(pair, sin(pair), axis=1), index, axes=[1], wrap=false)",
    "barrier(mul(x, x))",
    "scan(x, z, axis=0)",
    "scan(x, z, axis=1)",
    "sum(x, axes=[0])",
    "prod(x, axes=[1])",
    "amax(x, axes=[0, 1])",
    "amin(x, axes=[1])",
    "square",
    "matmul(reshape(x, shape=[n, 3, 1]), reshape(z, shape=[n, 1, 3]))",

    "relu(x)",
    "leaky_relu(x, alpha=0.2)",
    "gelu(x, approximate=false)",
    "gelu(x, approximate=true)",
    "silu(x)",
    "elu(x, alpha=1.5)",
    "softplus(mul(x, 10), beta=2, threshold=20)",
    "floor_divide(z, positive)",
    "remainder(mul(z, 3), positive)",
    "tan(tanh(x))",
    "asin(tanh(x))",
    "acos(tanh(x))",
    "atan(x)",
    "sinh(x)",
    "cosh(x)",
    "asinh(x)",
    "acosh(add(positive, 1))",
    "atanh(tanh(x))",
    "erfinv(tanh(x))",
    "digamma(x)",
    "nextafter(x, z)",
    "cumsum(x, axis=0)",
    "cumprod(x, axis=1)",
    "cumprod(relu(x), axis=1)",
    "logcumsumexp(x, axis=1)",
    "mean(x, axes=[0])",
    "variance(x, axes=[0, 1], correction=1)",
    "logsumexp(x, axes=[1])",
    "softmax(x, axis=0)",
    "log_softmax(x, axis=1)",
    "layer_norm(x, w, b, axis=1, epsilon=0.01)",
    "layer_norm(x, z, exp(z), axis=0, epsilon=0.01)",
    "y, m, r = layer_norm(x, w, b, axis=1, epsilon=0.01); output y; output m; output r",
    "rms_norm(x, w, axis=1, epsilon=0.01)",
    "cross_entropy(x, label, ignore_index=-100)",
    "cross_entropy(x, label, ignore_index=2)",
    "nll_loss(x, label, ignore_index=0)",
    "attention(x, z, square, scale, causal=false)",
    "attention(x, z, mul(x, z), scale, square, causal=true)",
    "attention(x, z, z, s, causal=true)",
};

Graph graph_of(const std::string& expression) {
  const bool complete = expression.find("output") != std::string::npos;
  return hir(std::string(kPrelude) + (complete ? "" : "output y = ") + expression);
}

/// Only the first result is an output: gradients at the others would bypass the op's own rule.
RandomGraph image_case(Op op, uint64_t seed) {
  RandomGraph sample = random_image_graph(seed, {.only = op, .dtype = DType::Float64, .tiny = true});
  sample.graph.outputs.resize(1);
  return sample;
}

/// Holds every gradient of the sum of the outputs, weighted at random, against central differences.
void check_gradients(const Graph& graph, const ir::Sizes& symbols = {kRows}) {
  const Graph joint = joint_graph(graph);
  verify(joint);
  std::vector<Array> inputs;
  for (const ir::Port& input : joint.inputs()) {
    inputs.push_back(uniform_array(DType::Float64, evaluate(joint.type(input.value).shape, symbols), inputs.size()));
  }
  const std::vector<Array> results = interpret(joint, inputs, symbols);
  const size_t primals = graph.inputs().size();

  const auto objective = [&](size_t input, int64_t element, double nudge) {
    std::vector<Array> nudged(inputs.begin(), inputs.begin() + std::ssize(graph.inputs()));
    nudged[input].set(element, {DType::Float64, inputs[input][element].real() + nudge});
    double total = 0;
    size_t tangent = primals;
    for (const Array& output : interpret(graph, nudged, symbols)) {
      for (int64_t i = 0; i < output.count(); ++i) total += output[i].real() * inputs[tangent][i].real();
      ++tangent;
    }
    return total;
  };

  constexpr double kStep = 1e-6;
  size_t next = graph.outputs.size();
  for (size_t input = 0; input < primals; ++input) {
    const std::string& name = graph.inputs()[input].name;
    const bool flows = next < joint.outputs.size() && joint.outputs[next].name == "d" + name;
    for (int64_t i = 0; i < inputs[input].count(); ++i) {
      const double slope = (objective(input, i, kStep) - objective(input, i, -kStep)) / (2 * kStep);
      CAPTURE(name, i);
      REQUIRE((flows ? results[next][i].real() : 0) == Approx(slope).epsilon(1e-6).margin(1e-7));
    }
    next += flows ? 1 : 0;
  }
}

}  // namespace

TEST_CASE("first derivatives match finite differences") {
  for (const std::string& expression : kCases) {
    DYNAMIC_SECTION(expression) { check_gradients(remove_dead_nodes(graph_of(expression))); }
  }
}

TEST_CASE("second derivatives match finite differences") {
  for (const std::string& expression : kCases) {
    DYNAMIC_SECTION(expression) { check_gradients(remove_dead_nodes(joint_graph(graph_of(expression)))); }
  }
}

TEST_CASE("derivatives of the ops on images match finite differences, to the second order") {
  for (const Op op : image_ops()) {
    for (uint64_t seed = 0; seed < 10; ++seed) {
      const auto [graph, runs] = image_case(op, seed);
      INFO(to_string(graph, false));
      check_gradients(graph, runs.back());
      if (seed < 3) check_gradients(remove_dead_nodes(joint_graph(graph)), runs.back());
    }
  }
}

TEST_CASE("every op that has a derivative is among the cases") {
  std::set<Op> covered = {Op::Input,   Op::Constant,  Op::Iota,      Op::Size,   Op::Not,    Op::And,     Op::Or,
                          Op::Xor,     Op::Shl,       Op::Shr,       Op::Eq,     Op::Ne,     Op::Lt,      Op::Le,
                          Op::Bitcast, Op::Philox,    Op::Detach,    Op::Argmax, Op::Argmin, Op::Uniform, Op::Normal,
                          Op::Gcd,     Op::CumArgmax, Op::CumArgmin, Op::Sort,   Op::Argsort};
  std::vector<Graph> graphs;
  for (const std::string& expression : kCases) graphs.push_back(graph_of(expression));
  for (const Op op : image_ops()) graphs.push_back(image_case(op, 0).graph);
  for (const Graph& graph : graphs) {
    const Graph joint = joint_graph(graph);
    for (const ir::Port& output : graph.outputs) covered.insert(graph.producer(output.value).op);
    // Backward forms are differentiated in the second order.
    for (ir::NodeId id = graph.size(); id < joint.size(); ++id) {
      if (info(joint[id].op).kind == ir::OpKind::Composite) covered.insert(joint[id].op);
    }
  }
  for (const Op op : ir::all_ops()) {
    CAPTURE(to_string(op));
    if (op == Op::Call || info(op).kind == ir::OpKind::Call) continue;  // the tape has their derivatives
    CHECK((covered.contains(op) || is_flash_attention(op)));            // a pass makes those, after differentiation
  }
}

}  // namespace hagane::testing
