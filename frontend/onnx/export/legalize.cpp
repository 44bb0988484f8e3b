#include "frontend/onnx/export/legalize.h"

#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "ir/composites.h"
#include "ir/region.h"
#include "ir/rewrite.h"

namespace hagane::onnx {
namespace {

using namespace ir;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Counterpart {
  Op op;
  std::string_view name;
};

/// Those that hold for every dtype and opset.
constexpr auto kCounterparts = std::to_array<Counterpart>({
    {Op::Abs, "Abs"},
    {Op::Acos, "Acos"},
    {Op::Acosh, "Acosh"},
    {Op::Add, "Add"},
    {Op::Asin, "Asin"},
    {Op::Asinh, "Asinh"},
    {Op::Atan, "Atan"},
    {Op::Atanh, "Atanh"},
    {Op::Ceil, "Ceil"},
    {Op::Cos, "Cos"},
    {Op::Cosh, "Cosh"},
    {Op::Div, "Div"},
    {Op::Elu, "Elu"},
    {Op::Eq, "Equal"},
    {Op::Erf, "Erf"},
    {Op::Exp, "Exp"},
    {Op::Floor, "Floor"},
    {Op::Le, "LessOrEqual"},
    {Op::LeakyRelu, "LeakyRelu"},
    {Op::Log, "Log"},
    {Op::Lt, "Less"},
    {Op::Maximum, "Max"},
    {Op::Minimum, "Min"},
    {Op::Mul, "Mul"},
    {Op::Pow, "Pow"},
    {Op::Round, "Round"},
    {Op::Select, "Where"},
    {Op::Sigmoid, "Sigmoid"},
    {Op::Sin, "Sin"},
    {Op::Sinh, "Sinh"},
    {Op::Sqrt, "Sqrt"},
    {Op::Sub, "Sub"},
    {Op::Tan, "Tan"},
    {Op::Tanh, "Tanh"},
});

Terms terms_of(Graph& graph, const Node& node) {
  Terms terms;
  for (const Value operand : node.operands) terms.emplace_back(graph, operand, node.origin);
  return terms;
}

/// Whether `ceil_mode` can make a window that starts past the input. ONNX drops such windows only from opset 22 on.
bool may_drop_window(const Node& node) {
  const Attributes& settings = node.attributes;
  const Axes& window = settings[attr::kWindow];
  return settings[attr::kCeilMode] && std::ranges::any_of(axis_range(0, std::ssize(window)), [&](int64_t axis) {
           return settings[attr::kStride][axis] + settings[attr::kPadding][axis] > window[axis];
         });
}

bool is_whole_in_onnx(const Graph& graph, const Node& node, int opset) {
  const TensorType& x = graph.type(node.operands[0]);
  const Attributes& settings = node.attributes;
  const auto has_dtype = [&](Value operand) { return graph.type(operand).dtype == x.dtype; };
  const bool has_floats = is_floating_point(x.dtype) && std::ranges::all_of(node.operands, has_dtype);
  switch (node.op) {
    case Op::Argsort:
    case Op::Call:
    case Op::CumSum:
    case Op::LogSoftmax:
    case Op::LogSumExp:
    case Op::Mean:
    case Op::Softmax: return true;
    case Op::BatchNormEval:
    case Op::Convolution:
    case Op::ConvolutionTranspose:
    case Op::LayerNorm: return has_floats;
    case Op::MaxPool: return has_floats && (opset >= 22 || !may_drop_window(node));
    case Op::AvgPool: return settings[attr::kDivisor] == 0 && (opset >= 22 || !may_drop_window(node));
    case Op::AdaptiveAvgPool:
    case Op::AdaptiveMaxPool: return has_floats && element_count(settings[attr::kShape]) == 1;
    case Op::Gelu: return opset >= 20;
    case Op::GroupNorm: return opset >= 21 && has_floats;
    case Op::RmsNorm: return opset >= 23 && has_floats;
    case Op::Attention: return opset >= 23 && x.rank() == 4;
    case Op::CumProd: return opset >= 26;
    case Op::Softplus: return settings[attr::kBeta] == 1 && settings[attr::kThreshold] >= 20;
    case Op::ResizeLinear:
    case Op::ResizeNearest: {
      const double scale = settings[attr::kScale];
      const bool is_ratio = scale == std::floor(scale) && scale < 1 << 30 &&
                            settings[attr::kSize] == x.shape[settings[attr::kAxis]] * static_cast<int64_t>(scale);
      return has_floats && settings[attr::kAxis] >= 2 && (scale == 0 || is_ratio) &&
             (node.op == Op::ResizeLinear || !settings[attr::kCentred]);
    }
    default: return !plain_counterpart(node.op, x.dtype, opset).empty();
  }
}

/// Around a Softmax, which is how runtimes expect to find it.
Term spelled_attention(const Terms& operands, bool causal) {
  Term scores = matmul(widen(operands[0]), transpose(widen(operands[1])));
  scores = scores * cast(operands[3], scores.dtype());
  if (operands.size() > 4) scores = scores + cast(operands[4], scores.dtype());
  const Shape matrix = {scores.size(-2), scores.size(-1)};
  if (causal) scores = where(iota(scores, matrix, 1) <= iota(scores, matrix, 0), scores, -kInfinity);
  Term weights = scores.emit(Op::Softmax, {scores}, {attr::kAxis(scores.rank() - 1)});
  if (operands.size() > 4) weights = where(equal(amax(scores, {scores.rank() - 1}), -kInfinity), 0, weights);
  return cast(matmul(weights, widen(operands[2])), operands[0].dtype());
}

Graph expand_foreign_composites(const Graph& graph, int opset) {
  // Of a composite's results, ONNX has only the first. `rewrite` visits the nodes of a graph without dead ones in
  // order.
  std::vector<bool> gives_more(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (const Value operand : graph[id].operands)
      gives_more[operand.node] = gives_more[operand.node] || operand.result > 0;
  }
  for (const Value root : roots_of(graph)) gives_more[root.node] = gives_more[root.node] || root.result > 0;
  NodeId id = -1;
  return rewrite(graph, [&](Graph& target, Node node) {
    do {
      ++id;
    } while (graph[id].op == Op::Input);
    if (info(node.op).kind != OpKind::Composite || node.op == Op::Call ||
        (!gives_more[id] && is_whole_in_onnx(target, node, opset))) {
      return copy_node(target, std::move(node));
    }
    if (node.op == Op::Attention && !gives_more[id])
      return std::vector{spelled_attention(terms_of(target, node), node.attributes[attr::kCausal]).value()};
    return expand(target, node.op, node.operands, node.attributes, node.origin);
  });
}

Term flat(const Term& x) { return reshape(x, {element_count(x.shape())}); }

Term positions_along(const Term& beside, const Shape& shape, int64_t axis) {
  Shape line(shape.size(), 1);
  line[axis] = shape[axis];
  return iota(beside, line, axis);
}

Term places_of(const Term& beside, const Region& region) {
  Term place = size_value(beside, region.offset, DType::Int64);
  for (int64_t axis = 0; axis < std::ssize(region.shape); ++axis)
    place =
        place + positions_along(beside, region.shape, axis) * size_value(beside, region.strides[axis], DType::Int64);
  return flat(broadcast(place, region.shape));
}

Term read_region(const Term& x, const Region& region) {
  if (const std::optional<Block> block =
          is_one_to_one(region) ? as_block(region, element_count(x.shape())) : std::nullopt)
    return block->read(x, region.shape);
  const Term elements = x.emit(Op::Gather, {flat(x), places_of(x, region)}, {attr::kAxes({0}), attr::kWrap(false)});
  return reshape(elements, region.shape);
}

Term write_region(const Term& x, const Term& patch, const Region& region) {
  const Term written = x.emit(Op::Scatter, {flat(x), flat(patch), places_of(x, region)},
                              {attr::kAccumulate(false), attr::kAxes({0}), attr::kWrap(false)});
  return reshape(written, x.shape());
}

/// A gather or a scatter along several axes, as one along the flattened operand.
Term along_one_axis(const Node& node, const Terms& operands) {
  const Term& x = operands[0];
  const Axes& axes = node.attributes[attr::kAxes];
  const Shape& shape = operands.back().shape();
  Term place = size_value(x, 0, DType::Int64);
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const Term size = size_value(x, x.size(axis), DType::Int64);
    const auto found = std::ranges::find(axes, axis);
    Term index =
        found == axes.end() ? positions_along(x, shape, axis) : cast(operands.end()[found - axes.end()], DType::Int64);
    if (found != axes.end() && node.attributes[attr::kWrap]) index = where(index < 0, index + size, index);
    place = place * size + index;
  }
  std::vector<Attribute> settings = node.attributes.items();
  std::ranges::replace(settings, attr::kAxes(axes), attr::kAxes({0}));
  Terms flattened = {flat(x), flat(broadcast(place, shape))};
  if (is_scatter(node.op)) flattened.insert(flattened.begin() + 1, flat(operands[1]));
  return reshape(x.emit(node.op, flattened, Attributes(settings)), node.types[0].shape);
}

Term has_sign(const Term& x) { return (x < 0) | (1 / x < 0); }

Term arc_tangent(const Term& y, const Term& x) {
  const Term ratio = where(equal(y, 0), y, y / abs(x));
  const Term angle = ratio.emit(Op::Atan, {ratio});
  return where(has_sign(x), where(has_sign(y), -angle - std::numbers::pi, std::numbers::pi - angle), angle);
}

// These two undo the rounding of 1 + x, as Kahan does.
Term log_of_one_plus(const Term& x) {
  const Term sum = 1 + x;
  return where(equal(sum, 1) | equal(x, kInfinity), x, log(sum) * (x / (sum - 1)));
}

Term exp_less_one(const Term& x) {
  const Term power = exp(x);
  return where(equal(power, 1), x, where(abs(x) < 1, (power - 1) * (x / log(power)), power - 1));
}

/// ONNX has no arithmetic or order on bools.
Term on_bools(const Node& node, const Terms& operands) {
  const Term& a = operands[0];
  const Term& b = operands.back();
  switch (node.op) {
    case Op::Maximum: return a | b;
    case Op::Minimum: return a & b;
    case Op::Lt: return ~a & b;
    case Op::Le: return ~a | b;
    case Op::Select: return (a & operands[1]) | (~a & b);
    case Op::Amax:
    case Op::Amin: return a.emit(node.op, {cast(a, DType::Int32)}, node.attributes) > 0;
    case Op::Argmax:
    case Op::Argmin: return a.emit(node.op, {cast(a, DType::Int32)}, node.attributes);
    default: return {};
  }
}

/// Null if the node stays.
Term replacement(const Node& node, const Terms& operands, int opset) {
  const Term& a = operands[0];
  const Term& b = operands.back();
  const auto region = [&](const Shape& shape) {
    return Region{node.attributes[attr::kOffset], shape, node.attributes[attr::kStrides]};
  };
  if (node.op == Op::Gather || is_scatter(node.op))
    return node.attributes[attr::kAxes].size() > 1 ? along_one_axis(node, operands) : Term();
  if (const Term logic = b.dtype() == DType::Bool ? on_bools(node, operands) : Term()) return logic;
  if (!plain_counterpart(node.op, a.dtype(), opset).empty()) return {};
  switch (node.op) {
    case Op::Barrier:
    case Op::Detach: return a;
    case Op::Strided: return read_region(a, region(node.types[0].shape));
    case Op::Overwrite: return write_region(a, b, region(b.shape()));
    case Op::Neg: return 0 - a;
    case Op::Ne: return ~equal(a, b);
    case Op::Trunc: return where(a < 0, a.emit(Op::Ceil, {a}), floor(a));
    case Op::Expm1: return cast(exp_less_one(widen(a)), a.dtype());
    case Op::Log1p: return cast(log_of_one_plus(widen(a)), a.dtype());
    case Op::Log2: return log(a) * std::numbers::log2e;
    case Op::Log10: return log(a) * std::numbers::log10e;
    case Op::Erfc: return 1 - erf(a);
    case Op::Hypot: return sqrt(a * a + b * b);
    case Op::Atan2: return arc_tangent(a, b);
    case Op::Copysign: return where(has_sign(b), -abs(a), abs(a));
    default: return {};
  }
}

}  // namespace

std::string_view plain_counterpart(Op op, DType dtype, int opset) {
  const auto since = [&](int first, std::string_view name) { return opset >= first ? name : ""; };
  const bool is_bool = dtype == DType::Bool;
  if (const auto* const same = std::ranges::find(kCounterparts, op, &Counterpart::op); same != kCounterparts.end())
    return same->name;
  switch (op) {
    case Op::And: return is_bool ? "And" : since(18, "BitwiseAnd");
    case Op::Or: return is_bool ? "Or" : since(18, "BitwiseOr");
    case Op::Xor: return is_bool ? "Xor" : since(18, "BitwiseXor");
    case Op::Not: return is_bool ? "Not" : since(18, "BitwiseNot");
    case Op::Neg: return dtype == DType::UInt8 ? "" : "Neg";
    case Op::Relu: return is_floating_point(dtype) ? "Relu" : "";
    case Op::Remainder: return is_floating_point(dtype) ? "" : "Mod";
    case Op::Silu: return since(24, "Swish");
    case Op::Expm1: return since(29, "Expm1");
    case Op::Log1p: return since(29, "Log1p");
    default: return "";
  }
}

Graph legalize(const Graph& graph, int opset) {
  const Graph expanded = expand_foreign_composites(remove_dead_nodes(graph), opset);
  return remove_dead_nodes(rewrite(expanded, [&](Graph& target, Node node) {
    const Term term = node.operands.empty() ? Term() : replacement(node, terms_of(target, node), opset);
    return term ? std::vector{term.value()} : copy_node(target, std::move(node));
  }));
}

}  // namespace hagane::onnx
