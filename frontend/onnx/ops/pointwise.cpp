// Arithmetic, logic, activations and conversions. ONNX broadcasts as NumPy does, but never promotes.

#include "frontend/onnx/operation.h"

namespace hagane::onnx {
namespace {

template <Op kOp>
Tensor unary(const Operation& op) {
  return record_pointwise(kOp, {op[0]});
}

template <Op kOp>
Tensor binary(const Operation& op) {
  return record_pointwise(kOp, {op[0], op[1]});
}

template <Op kOp>
Tensor swapped(const Operation& op) {
  return record_pointwise(kOp, {op[1], op[0]});
}

template <Op kOp>
Tensor folded(const Operation& op) {
  Tensor total = op[0];
  for (size_t i = 1; i < op.inputs().size(); ++i) total = record_pointwise(kOp, {total, op[i]});
  return total;
}

/// A function of several steps, which rounds to the dtype of the first input only at its end.
template <Tensor (*kFormula)(const Tensor&, const Operation&)>
Tensor formula(const Operation& op) {
  return cast(kFormula(widen(op[0]), op), op[0].dtype());
}

Tensor celu(const Tensor& x, const Operation& op) {
  const double alpha = op.real("alpha", 1);
  return where(x > 0, x, alpha * expm1(x / alpha));
}

Tensor selu(const Tensor& x, const Operation& op) {
  return op.real("gamma", 1.05070102214813232) * elu(x, op.real("alpha", 1.67326319217681885));
}

Tensor hard_sigmoid(const Tensor& x, const Operation& op) {
  return clamp(op.real("alpha", 0.2) * x + op.real("beta", 0.5), 0, 1);
}

Tensor hard_swish(const Tensor& x, const Operation& /*op*/) { return x * clamp(x * (1.0 / 6) + 0.5, 0, 1); }

Tensor softsign(const Tensor& x, const Operation& /*op*/) { return x / (1 + abs(x)); }

Tensor shrink(const Tensor& x, const Operation& op) {
  const double bias = op.real("bias", 0);
  const double threshold = op.real("lambd", 0.5);
  return where(x < -threshold, x + bias, where(x > threshold, x - bias, 0));
}

Tensor swish(const Tensor& x, const Operation& op) {
  const double alpha = op.real("alpha", 1);
  return alpha == 1 ? silu(x) : x * sigmoid(alpha * x);
}

Tensor gaussian(const Tensor& x, const Operation& op) { return gelu(x, op.choice("approximate", {"none", "tanh"})); }

template <Tensor (*kGate)(const Tensor&, const Operation&)>
Tensor gated(const Tensor& x, const Operation& op) {
  return record(Op::Mul, {kGate(x, op), widen(op[1])});
}

Tensor power(const Operation& op) {
  const Tensor& base = op[0];
  const std::optional<ir::Literal> exponent = op[1].dim() == 0 ? uniform_value(op[1]) : std::nullopt;
  if (exponent && is_floating_point(base.dtype())) {
    const double value = exponent->cast(DType::Float64).real();
    if (value == 1 || value == 2 || value == 3 || value == 0.5) return pow(base, value);
  }
  const bool is_mixed = !is_floating_point(base.dtype()) && is_floating_point(op[1].dtype());
  const DType dtype = is_mixed ? DType::Float64 : ir::compute_dtype(promote_types(base.dtype(), op[1].dtype()));
  return cast(record_pointwise(Op::Pow, {cast(base, dtype), cast(op[1], dtype)}), base.dtype());
}

Tensor modulo(const Operation& op) {
  if (op.flag("fmod")) return binary<Op::Rem>(op);
  const Tensor rest = binary<Op::Remainder>(op);
  return is_floating_point(rest.dtype()) ? copysign(rest, op[1]) : rest;
}

Tensor clip(const Operation& op) {
  Tensor x = op[0];
  const auto bound = [&](std::string_view name, size_t index) {
    return op.has_input(index) ? op.scalar(index) : op.find(name) ? scalar_tensor(op.real(name), x.dtype()) : Tensor();
  };
  if (const Tensor low = bound("min", 1); low.defined()) x = clamp_min(x, low);
  if (const Tensor high = bound("max", 2); high.defined()) x = clamp_max(x, high);
  return x;
}

Tensor is_infinite(const Operation& op) {
  const bool positive = op.flag("detect_positive", true);
  const bool negative = op.flag("detect_negative", true);
  return positive && negative ? isinf(op[0]) : isinf(op[0]) & where(op[0] > 0, positive, negative);
}

Tensor same_bits(const Operation& op) {
  const DType dtype = op.dtype("to");
  const Tensor x = op[0].dtype() == DType::Bool ? cast(op[0], DType::UInt8) : op[0];
  const Tensor bits = record(Op::Bitcast, {x}, {attr::kDType(dtype == DType::Bool ? DType::UInt8 : dtype)});
  return cast(bits, dtype);
}

void refuse_seed(const Operation& op) {
  if (op.find("seed") != nullptr) fail("a seed of its own is not supported: numbers follow manual_seed");
}

Tensors drop_out(const Operation& op) {
  const bool is_training = op.has_input(2) && known_integers(op.scalar(2))[0] != 0;
  const double ratio = !is_training ? 0 : op.has_input(1) ? known_reals(op.scalar(1))[0] : 0.5;
  if (ratio == 0) return {op[0], filled({op.opset() < 10 ? op[0].dtype() : DType::Bool, 1}, shape_of(op[0]))};
  refuse_seed(op);
  const Tensor scales = dropout(ones_like(op[0]), ratio);
  return {op[0] * scales, scales != 0};
}

template <bool kIsNormal>
Tensor random_numbers(const Operation& op) {
  refuse_seed(op);
  const Sizes sizes = op.has_input(0) ? op[0].sizes() : Sizes(op.integers("shape"));
  const DType dtype = op.dtype("dtype", op.has_input(0) ? op[0].dtype() : DType::Float32);
  if (kIsNormal) return randn(sizes, dtype) * op.real("scale", 1) + op.real("mean", 0);
  return rand(sizes, dtype) * (op.real("high", 1) - op.real("low", 0)) + op.real("low", 0);
}

}  // namespace

Importers pointwise_ops() {
  return {
      {"Abs", unary<Op::Abs>},
      {"Acos", unary<Op::Acos>},
      {"Acosh", unary<Op::Acosh>},
      {"Add", binary<Op::Add>},
      {"And", binary<Op::And>},
      {"Asin", unary<Op::Asin>},
      {"Asinh", unary<Op::Asinh>},
      {"Atan", unary<Op::Atan>},
      {"Atanh", unary<Op::Atanh>},
      {"BitCast", same_bits},
      {"BitShift",
       [](const Operation& op) {
         return op.choice("direction", {"LEFT", "RIGHT"}) == "LEFT" ? binary<Op::Shl>(op) : binary<Op::Shr>(op);
       }},
      {"BitwiseAnd", binary<Op::And>},
      {"BitwiseNot", unary<Op::Not>},
      {"BitwiseOr", binary<Op::Or>},
      {"BitwiseXor", binary<Op::Xor>},
      {"Cast", [](const Operation& op) { return cast(op[0], op.dtype("to")); }},
      {"CastLike", [](const Operation& op) { return cast(op[0], op[1].dtype()); }},
      {"Ceil", unary<Op::Ceil>},
      {"Celu", formula<celu>},
      {"Clip", clip},
      {"Cos", unary<Op::Cos>},
      {"Cosh", unary<Op::Cosh>},
      {"Div", binary<Op::Div>},
      {"Dropout", drop_out, {1, 2}},
      {"Elu", [](const Operation& op) { return elu(op[0], op.real("alpha", 1)); }},
      {"Equal", binary<Op::Eq>},
      {"Erf", unary<Op::Erf>},
      {"Exp", unary<Op::Exp>},
      {"Expm1", unary<Op::Expm1>},
      {"Floor", unary<Op::Floor>},
      {"GeGLU", formula<gated<gaussian>>},
      {"Gelu", formula<gaussian>},
      {"Greater", swapped<Op::Lt>},
      {"GreaterOrEqual", swapped<Op::Le>},
      {"HardSigmoid", formula<hard_sigmoid>},
      {"HardSwish", formula<hard_swish>},
      {"Identity", [](const Operation& op) { return op[0]; }},
      {"IsInf", is_infinite},
      {"IsNaN", [](const Operation& op) { return isnan(op[0]); }},
      {"LeakyRelu", [](const Operation& op) { return leaky_relu(op[0], op.real("alpha", 0.01)); }},
      {"Less", binary<Op::Lt>},
      {"LessOrEqual", binary<Op::Le>},
      {"Log", unary<Op::Log>},
      {"Log1p", unary<Op::Log1p>},
      {"Max", folded<Op::Maximum>},
      {"Mean", [](const Operation& op) { return folded<Op::Add>(op) / op.inputs().size(); }},
      {"Min", folded<Op::Minimum>},
      {"Mish", [](const Operation& op) { return mish(op[0]); }},
      {"Mod", modulo},
      {"Mul", binary<Op::Mul>},
      {"Neg", unary<Op::Neg>},
      {"Not", unary<Op::Not>},
      {"Or", binary<Op::Or>},
      {"PRelu", [](const Operation& op) { return where(op[0] < 0, binary<Op::Mul>(op), op[0]); }},
      {"Pow", power},
      {"RandomNormal", random_numbers<true>},
      {"RandomNormalLike", random_numbers<true>},
      {"RandomUniform", random_numbers<false>},
      {"RandomUniformLike", random_numbers<false>},
      {"Reciprocal", [](const Operation& op) { return reciprocal(op[0]); }},
      {"Relu", unary<Op::Relu>},
      {"Round", unary<Op::Round>},
      {"Selu", formula<selu>},
      {"Shrink", formula<shrink>},
      {"Sigmoid", unary<Op::Sigmoid>},
      {"Sign", [](const Operation& op) { return where(isnan(op[0]), op[0], sign(op[0])); }},
      {"Sin", unary<Op::Sin>},
      {"Sinh", unary<Op::Sinh>},
      {"Softplus", [](const Operation& op) { return softplus(op[0], 1, 40); }},
      {"Softsign", formula<softsign>},
      {"Sqrt", unary<Op::Sqrt>},
      {"Sub", binary<Op::Sub>},
      {"Sum", folded<Op::Add>},
      {"SwiGLU", formula<gated<swish>>},
      {"Swish", formula<swish>},
      {"Tan", unary<Op::Tan>},
      {"Tanh", unary<Op::Tanh>},
      {"ThresholdedRelu", [](const Operation& op) { return where(op[0] > op.real("alpha", 1), op[0], 0); }},
      {"Where", [](const Operation& op) { return record_pointwise(Op::Select, {op[0], op[1], op[2]}); }},
      {"Xor", binary<Op::Xor>},
  };
}

}  // namespace hagane::onnx
