#include <numbers>

#include "ir/composites/expansions.h"

namespace hagane::ir::expansion {
namespace {

constexpr double kSqrtHalf = std::numbers::sqrt2 / 2;
constexpr double kNormalPeak = std::numbers::inv_sqrtpi * kSqrtHalf;

// GELU's tanh form is x (1 + tanh(u)) / 2, which is x sigmoid(2u): cheaper, and accurate for negative x too.
// 2u = x (kGeluLinear + kGeluCubic x^2).
constexpr double kGeluLinear = 4 * kNormalPeak;
constexpr double kGeluCubic = 0.044715 * kGeluLinear;

Term gelu_gate(const Term& x, bool approximate) {
  return approximate ? sigmoid(x * (kGeluLinear + kGeluCubic * (x * x))) : 0.5 * (1 + erf(x * kSqrtHalf));
}

Term gelu_gate_slope(const Term& x, const Term& gate, bool approximate) {
  if (!approximate) return kNormalPeak * exp(-0.5 * (x * x));
  return gate * (1 - gate) * (kGeluLinear + 3 * kGeluCubic * (x * x));
}

}  // namespace

Terms relu(const Terms& operands, const Attributes& /*attributes*/) {
  const Term& x = operands[0];
  if (x.dtype() == DType::Bool) fail(x.origin(), "needs numbers, not {}", x.type());
  return {maximum(0, x)};
}

Terms leaky_relu(const Terms& operands, const Attributes& attributes) {
  const Term x = real(operands[0]);
  return {cast(where(x > 0, x, x * attributes[attr::kAlpha]), operands[0].dtype())};
}

Terms gelu(const Terms& operands, const Attributes& attributes) {
  const Term x = real(operands[0]);
  return {cast(x * gelu_gate(x, attributes[attr::kApproximate]), operands[0].dtype())};
}

Terms gelu_backward(const Terms& operands, const Attributes& attributes) {
  const Term g = gradient(operands[0], operands[1].type());
  const Term x = real(operands[1]);
  const Term gate = gelu_gate(x, attributes[attr::kApproximate]);
  return {cast(g * (gate + x * gelu_gate_slope(x, gate, attributes[attr::kApproximate])), operands[1].dtype())};
}

Terms silu(const Terms& operands, const Attributes& /*attributes*/) {
  const Term x = real(operands[0]);
  return {cast(x * sigmoid(x), operands[0].dtype())};
}

Terms silu_backward(const Terms& operands, const Attributes& /*attributes*/) {
  const Term g = gradient(operands[0], operands[1].type());
  const Term x = real(operands[1]);
  const Term gate = sigmoid(x);
  const Term factor = 1 + x * (1 - gate);
  return {cast(g * gate * factor, operands[1].dtype())};
}

// Here and in softplus, the branch that is not taken gets a harmless argument: were it to overflow, its derivative
// would be 0 times infinity.
Terms elu(const Terms& operands, const Attributes& attributes) {
  const Term x = real(operands[0]);
  const Term linear = x > 0;
  return {cast(where(linear, x, expm1(where(linear, 0, x)) * attributes[attr::kAlpha]), operands[0].dtype())};
}

Terms softplus(const Terms& operands, const Attributes& attributes) {
  const Term x = real(operands[0]);
  const double beta = attributes[attr::kBeta];
  const Term scaled = x * beta;
  const Term linear = scaled > attributes[attr::kThreshold];
  return {cast(where(linear, x, log1p(exp(where(linear, 0, scaled))) / beta), operands[0].dtype())};
}

}  // namespace hagane::ir::expansion
