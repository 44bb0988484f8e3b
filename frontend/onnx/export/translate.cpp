#include "frontend/onnx/export/translate.h"

#include "frontend/onnx/export/legalize.h"
#include "ir/callee.h"
#include "ir/pointwise.h"
#include "ir/rewrite.h"

namespace hagane::onnx {
namespace {

using ir::Axes;
using ir::Expr;
using ir::Op;
using ir::Shape;
namespace attr = ir::attr;

/// A value in the ONNX graph. Since ONNX broadcasts by itself, it is expanded only for ops that do not.
struct Written {
  std::string name;
  Shape shape;  // broadcasts to that of the value
  std::optional<ir::Literal> literal = {};
};

Shape without_leading_ones(const Shape& shape) {
  return {std::ranges::find_if(shape, [](const Expr& size) { return size != 1; }), shape.end()};
}

Shape common_shape(Shape a, Shape b) {
  if (a.size() < b.size()) std::swap(a, b);
  for (auto size = a.rbegin(), other = b.rbegin(); other != b.rend(); ++size, ++other) {
    if (*size == 1) *size = *other;
  }
  return a;
}

Axes twice(Axes values) {
  const Axes copy = values;
  values.insert(values.end(), copy.begin(), copy.end());
  return values;
}

class Translator {
 public:
  Translator(const ir::Graph& graph, Builder& builder, Target& target)
      : graph_(graph), builder_(builder), target_(target), written_(graph) {}

  Names run(const Names& inputs) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      const ir::Value input = graph_.inputs()[i].value;
      written_[input] = {inputs[i], graph_.type(input).shape};
    }
    for (ir::NodeId id = 0; id < graph_.size(); ++id) {
      node_ = &graph_[id];
      if (type().dtype == DType::BFloat16 && target_.opset < 22) target_.unsupported.insert("bfloat16");
      if (node_->op == Op::Call) {
        const Names results = call();
        for (int i = 0; i < std::ssize(results); ++i) written_[{id, i}] = {results[i], node_->types[i].shape};
      } else if (node_->op != Op::Input) {
        written_[{id, 0}] = translate_node();
      }
    }
    Names results;
    for (const ir::Value root : ir::roots_of(graph_)) results.push_back(whole(root));
    return results;
  }

 private:
  template <class T>
  const T& setting(ir::AttributeKey<T> key) const {
    return node_->attributes[key];
  }
  const ir::TensorType& type() const { return node_->types[0]; }
  const ir::TensorType& type(size_t operand) const { return graph_.type(node_->operands[operand]); }
  const Written& operand(size_t index) const { return written_[node_->operands[index]]; }
  Attribute axis() const { return integer_attribute("axis", setting(attr::kAxis)); }
  Attribute epsilon() const { return real_attribute("epsilon", setting(attr::kEpsilon)); }

  std::string whole(ir::Value value) {
    const Written& written = written_[value];
    const Shape& shape = graph_.type(value).shape;
    if (written.shape == shape) return written.name;
    if (without_leading_ones(written.shape) == without_leading_ones(shape))
      return builder_.reshape(written.name, shape);
    return builder_.emit("Expand", {written.name, builder_.sizes(shape)});
  }
  std::string whole(size_t index) { return whole(node_->operands[index]); }

  /// An op on all the node's operands, and then on `more`.
  std::string on_operands(std::string_view op, Settings settings = {}, const Names& more = {}) {
    Names inputs;
    for (const ir::Value value : node_->operands) inputs.push_back(whole(value));
    inputs.insert(inputs.end(), more.begin(), more.end());
    return builder_.emit(op, std::move(inputs), std::move(settings));
  }

  std::string refuse() {
    target_.unsupported.insert(node_->origin.op.empty() ? std::string(to_string(node_->op))
                                                        : fmt::format("{} (in {})", node_->op, node_->origin.op));
    return "unsupported";
  }

  Written constant(const ir::Literal& value) { return {builder_.scalar(value), {}, value}; }

  Written elementwise(std::string_view op, Settings settings = {}) {
    Names inputs;
    Shape shape;
    std::vector<ir::Literal> literals;
    for (const ir::Value value : node_->operands) {
      const Written& written = written_[value];
      inputs.push_back(written.name);
      shape = common_shape(shape, written.shape);
      if (written.literal) literals.push_back(*written.literal);
    }
    if (ir::is_pointwise(node_->op) && literals.size() == inputs.size()) {
      if (const auto folded = ir::apply_pointwise(node_->op, literals, type().dtype)) return constant(*folded);
    }
    return {builder_.emit(op, std::move(inputs), std::move(settings)), shape};
  }

  Written translate_node() {
    if (info(node_->op).kind == ir::OpKind::View && operand(0).shape.empty()) return operand(0);
    const std::string_view plain =
        plain_counterpart(node_->op, node_->operands.empty() ? type().dtype : type(0).dtype, target_.opset);
    if (node_->op == Op::Elu || node_->op == Op::LeakyRelu)
      return elementwise(plain, {real_attribute("alpha", setting(attr::kAlpha))});
    if (!plain.empty()) return elementwise(plain);
    const Attribute to = integer_attribute("to", element_type(type().dtype));
    switch (node_->op) {
      case Op::Constant: return constant(setting(attr::kValue));
      case Op::Size: return {builder_.size_as_scalar(setting(attr::kSize)), {}};
      case Op::Iota: return iota();
      case Op::Broadcast: return operand(0);
      case Op::Reshape: return reshape();
      case Op::Cast: return elementwise("Cast", {to});
      case Op::Bitcast: return target_.opset >= 26 ? elementwise("BitCast", {to}) : Written{refuse()};
      case Op::Rem: return elementwise("Mod", {integer_attribute("fmod", 1)});
      case Op::Shl:
      case Op::Shr:
        if (target_.opset < 28) return {refuse()};
        return elementwise("BitShift", {text_attribute("direction", node_->op == Op::Shl ? "LEFT" : "RIGHT")});
      case Op::Gelu:
        return elementwise("Gelu", {text_attribute("approximate", setting(attr::kApproximate) ? "tanh" : "none")});
      case Op::Softplus: return elementwise("Softplus");
      default: return {translate_whole(), type().shape};
    }
  }

  std::string translate_whole() {
    switch (node_->op) {
      case Op::Permute: return on_operands("Transpose", {list_attribute("perm", setting(attr::kAxes))});
      case Op::Slice: return slice();
      case Op::Concat: return on_operands("Concat", {axis()});
      case Op::Gather: return gather();
      case Op::Scatter: return scatter(setting(attr::kAccumulate) ? "add" : "none");
      case Op::ScatterMul: return scatter("mul");
      case Op::ScatterMax: return target_.opset >= 18 ? scatter("max") : refuse();
      case Op::ScatterMin: return target_.opset >= 18 ? scatter("min") : refuse();
      case Op::Sum: return reduce("ReduceSum", 13);
      case Op::Prod: return reduce("ReduceProd", 18);
      case Op::Amax: return reduce("ReduceMax", 18);
      case Op::Amin: return reduce("ReduceMin", 18);
      case Op::Mean: return reduce("ReduceMean", 18);
      case Op::LogSumExp: return reduce("ReduceLogSumExp", 18);
      case Op::Argmax: return position("ArgMax");
      case Op::Argmin: return position("ArgMin");
      case Op::CumSum: return on_operands("CumSum", {}, {builder_.size_as_scalar(setting(attr::kAxis))});
      case Op::CumProd: return on_operands("CumProd", {}, {builder_.size_as_scalar(setting(attr::kAxis))});
      case Op::Sort: return order(false);
      case Op::Argsort: return order(setting(attr::kDescending));
      case Op::Matmul: return matmul();
      case Op::Softmax: return on_operands("Softmax", {axis()});
      case Op::LogSoftmax: return on_operands("LogSoftmax", {axis()});
      case Op::LayerNorm: return on_operands("LayerNormalization", {axis(), epsilon()});
      case Op::RmsNorm: return on_operands("RMSNormalization", {axis(), epsilon()});
      case Op::BatchNormEval: return on_operands("BatchNormalization", {epsilon()});
      case Op::GroupNorm:
        return on_operands("GroupNormalization", {epsilon(), integer_attribute("num_groups", setting(attr::kGroups))});
      case Op::Attention: return attention();
      case Op::Convolution: return on_operands("Conv", windows());
      case Op::ConvolutionTranspose: return transposed_convolution();
      case Op::MaxPool: return on_operands("MaxPool", windows());
      case Op::AvgPool: return on_operands("AveragePool", windows());
      case Op::AdaptiveAvgPool: return on_operands("GlobalAveragePool");
      case Op::AdaptiveMaxPool: return on_operands("GlobalMaxPool");
      case Op::ResizeLinear: return resize("linear", setting(attr::kAlignCorners) ? "align_corners" : "half_pixel");
      case Op::ResizeNearest: return resize("nearest", "asymmetric");
      default: return refuse();
    }
  }

  Written iota() {
    Shape line(type().rank() - setting(attr::kAxis), 1);
    line[0] = type().shape[setting(attr::kAxis)];
    const std::string range = builder_.emit(
        "Range", {builder_.size_as_scalar(0), builder_.size_as_scalar(line[0]), builder_.size_as_scalar(1)});
    return {line.size() == 1 ? range : builder_.reshape(range, line), line};
  }

  Written reshape() {
    ir::Value source = node_->operands[0];
    while (graph_.producer(source).op == Op::Reshape) source = graph_.producer(source).operands[0];
    const bool only_adds_axes = without_leading_ones(graph_.type(source).shape) == without_leading_ones(type().shape);
    if (only_adds_axes && std::ssize(written_[source].shape) <= type().rank()) return written_[source];
    return {builder_.reshape(whole(source), type().shape), type().shape};
  }

  std::string slice() {
    const int64_t along = setting(attr::kAxis);
    const int64_t step = setting(attr::kStep);
    // Going down, the end may lie before the first element, which only a count from the back can say.
    const Expr end = setting(attr::kStart) + setting(attr::kSize) * step - (step < 0 ? type(0).shape[along] : 0);
    return on_operands("Slice", {},
                       {builder_.sizes({setting(attr::kStart)}), builder_.sizes({end}), builder_.integers({along}),
                        builder_.integers({step})});
  }

  std::string gather() {
    const int64_t along = setting(attr::kAxes)[0];
    Shape line(type().rank() - along, 1);
    line[0] = type().shape[along];
    if (without_leading_ones(operand(1).shape) != without_leading_ones(line))
      return on_operands("GatherElements", {integer_attribute("axis", along)});
    return builder_.emit("Gather", {whole(0), builder_.reshape(operand(1).name, {line[0]})},
                         {integer_attribute("axis", along)});
  }

  std::string scatter(const std::string& reduction) {
    return builder_.emit("ScatterElements", {whole(0), whole(2), whole(1)},
                         {integer_attribute("axis", setting(attr::kAxes)[0]), text_attribute("reduction", reduction)});
  }

  std::string reduce(std::string_view op, int first_with_input) {
    const Axes& axes = setting(attr::kAxes);
    if (axes.empty()) return whole(0);
    if (target_.opset < first_with_input) return on_operands(op, {list_attribute("axes", axes)});
    return on_operands(op, {}, {builder_.integers(axes)});
  }

  std::string position(std::string_view op) {
    const Axes& axes = setting(attr::kAxes);
    if (axes.size() == 1) return on_operands(op, {integer_attribute("axis", axes[0])});
    Axes order;
    Shape rows;
    Expr length = 1;
    for (int64_t axis = 0; axis < type().rank(); ++axis) {
      const bool is_reduced = std::ranges::count(axes, axis) > 0;
      if (is_reduced) length *= type(0).shape[axis];
      if (!is_reduced) order.push_back(axis);
      if (!is_reduced) rows.push_back(type(0).shape[axis]);
    }
    order.insert(order.end(), axes.begin(), axes.end());
    rows.push_back(length);
    const std::string x = builder_.reshape(on_operands("Transpose", {list_attribute("perm", order)}), rows);
    return builder_.reshape(builder_.emit(op, {x}, {integer_attribute("axis", -1)}), type().shape);
  }

  std::string order(bool descending) {
    return builder_.emit_several("TopK", {whole(0), builder_.sizes({setting(attr::kSize)})},
                                 {axis(), integer_attribute("largest", descending ? 1 : 0)}, 2)[1];
  }

  std::string matmul() {
    const ir::Node& right = graph_.producer(node_->operands[1]);
    const bool is_linear =
        is_floating_point(type().dtype) && right.op == Op::Permute && right.attributes[attr::kAxes] == Axes{1, 0};
    if (!is_linear) return on_operands("MatMul");
    return builder_.emit("Gemm", {whole(0), whole(right.operands[0])}, {integer_attribute("transB", 1)});
  }

  std::string attention() {
    Names inputs = {whole(0), whole(1), whole(2)};
    const auto converted = [&](const std::string& x, DType from) {
      return from == type().dtype ? x
                                  : builder_.emit("Cast", {x}, {integer_attribute("to", element_type(type().dtype))});
    };
    // ONNX takes the root of the scale.
    const std::optional<ir::Literal>& scale = operand(3).literal;
    const bool is_setting = scale && scale->real() > 0;
    if (!is_setting) inputs[0] = builder_.emit("Mul", {inputs[0], converted(whole(3), type(3).dtype)});
    if (node_->operands.size() > 4) inputs.push_back(converted(whole(4), type(4).dtype));
    return builder_.emit("Attention", inputs,
                         {real_attribute("scale", is_setting ? scale->real() : 1),
                          integer_attribute("is_causal", setting(attr::kCausal) ? 1 : 0)});
  }

  Settings windows() const {
    Settings settings = {list_attribute("strides", setting(attr::kStride))};
    if (node_->op != Op::ConvolutionTranspose)
      settings.push_back(list_attribute("pads", twice(setting(attr::kPadding))));
    if (node_->op != Op::AvgPool) settings.push_back(list_attribute("dilations", setting(attr::kDilation)));
    if (node_->op == Op::AvgPool)
      settings.push_back(integer_attribute("count_include_pad", setting(attr::kCountIncludePad) ? 1 : 0));
    if (node_->operands.size() > 1) {
      settings.push_back(integer_attribute("group", setting(attr::kGroups)));
    } else {
      settings.push_back(list_attribute("kernel_shape", setting(attr::kWindow)));
      settings.push_back(integer_attribute("ceil_mode", setting(attr::kCeilMode) ? 1 : 0));
    }
    return settings;
  }

  std::string transposed_convolution() {
    Axes pads = setting(attr::kPadding);
    Axes extras;
    for (size_t axis = 0; axis < setting(attr::kShape).size(); ++axis) {
      const Expr reach = (type(0).shape[2 + axis] - 1) * setting(attr::kStride)[axis] +
                         (type(1).shape[2 + axis] - 1) * setting(attr::kDilation)[axis] + 1;
      const Expr cut = reach - pads[axis] - setting(attr::kShape)[axis];
      if (!cut.is_constant()) return refuse();
      pads.push_back(std::max<int64_t>(cut.constant(), 0));
      extras.push_back(pads.back() - cut.constant());
    }
    Settings settings = windows();
    settings.insert(settings.end(), {list_attribute("pads", pads), list_attribute("output_padding", extras)});
    return on_operands("ConvTranspose", settings);
  }

  std::string resize(const std::string& mode, const std::string& transformation) {
    return on_operands("Resize",
                       {text_attribute("mode", mode), text_attribute("coordinate_transformation_mode", transformation),
                        text_attribute("nearest_mode", "floor")},
                       {"", "", builder_.sizes(type().shape)});
  }

  Names translate_region(int index, const Names& inputs, Builder& builder) const {
    const ir::Graph region =
        ir::with_symbols(setting(attr::kCallee)->regions[index], setting(attr::kSizes), graph_.symbols);
    return translate(region, inputs, builder, target_);
  }

  /// A subgraph's outputs have to be made inside it.
  static Graph close(Builder& builder, const Names& results, std::span<const ir::TensorType> types) {
    for (size_t i = 0; i < results.size(); ++i)
      builder.graph.outputs.push_back(
          {.name = builder.emit("Identity", {results[i]}), .type = element_type(types[i].dtype)});
    return std::move(builder).finish();
  }

  Names call() {
    Names operands;
    for (const ir::Value value : node_->operands) operands.push_back(whole(value));
    const ir::Callee::Kind kind = setting(attr::kCallee)->kind;
    if (kind == ir::Callee::Kind::Loop) return loop(operands);
    if (kind != ir::Callee::Kind::Branch) return Names(node_->types.size(), refuse());
    const auto branch = [&](int index) {
      Builder inner(target_);
      return close(inner, translate_region(index, {operands.begin() + 1, operands.end()}, inner), node_->types);
    };
    return builder_.emit_several("If", {operands[0]},
                                 {graph_attribute("then_branch", branch(0)), graph_attribute("else_branch", branch(1))},
                                 node_->types.size());
  }

  Names loop(Names operands) {
    Names inputs = {"", translate_region(0, operands, builder_)[0]};
    Builder body(target_);
    const auto add_input = [&](DType dtype, std::optional<std::vector<Dimension>> shape) {
      return body.graph.inputs
          .emplace_back(Port{target_.new_name("carried"), {}, element_type(dtype), std::move(shape)})
          .name;
    };
    add_input(DType::Int64, std::vector<Dimension>());
    add_input(DType::Bool, std::vector<Dimension>());
    for (size_t i = 0; i < node_->types.size(); ++i)
      inputs.push_back(std::exchange(operands[i], add_input(node_->types[i].dtype, std::nullopt)));
    Names results = translate_region(1, operands, body);
    std::ranges::copy(results, operands.begin());
    results.insert(results.begin(), translate_region(0, operands, body)[0]);
    std::vector<ir::TensorType> types = node_->types;
    types.insert(types.begin(), {DType::Bool, {}});
    return builder_.emit_several("Loop", inputs, {graph_attribute("body", close(body, results, types))},
                                 node_->types.size());
  }

  const ir::Graph& graph_;
  Builder& builder_;
  Target& target_;
  ir::ValueMap<Written> written_;
  const ir::Node* node_ = nullptr;
};

}  // namespace

Names translate(const ir::Graph& graph, const Names& inputs, Builder& builder, Target& target) {
  const ir::Graph legal = legalize(graph, target.opset);
  return Translator(legal, builder, target).run(inputs);
}

}  // namespace hagane::onnx
