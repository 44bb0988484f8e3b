#include "autograd/rules.h"

namespace hagane::autograd {
namespace {

using ir::Op;
using ir::Term;
using ir::Terms;
namespace attr = ir::attr;

Gradients norm_rule(const Step& step, Op backward, const ir::Attributes& attributes) {
  const Term& y = step.y;
  const Terms x = y.operands();
  const Term dx = y.emit(backward, {step.g, x[0], x[1], y.result(1), y.result(2)}, attributes);
  return step.each([&] { return dx; }, [&] { return cast(dx.result(1), x[1].dtype()); },
                   [&] { return cast(dx.result(2), x[2].dtype()); });
}

Gradients attention_rule(const Step& step) {
  Terms operands = step.y.operands();
  const bool biased = operands.size() == 5 && step.wanted[4];
  operands.insert(operands.begin(), {step.g, step.y, step.y.result(1)});
  const Term dq = step.y.emit(Op::AttentionBackward, operands, step.y.producer().attributes);
  Gradients gradients = {dq, dq.result(1), dq.result(2)};
  if (biased) gradients.insert(gradients.end(), {Term(), cast(dq.result(3), operands.back().dtype())});
  return gradients;
}

/// exp(x), where the expansion's derivative has expm1(x) + 1, which is 0 long before.
Term elu_rule(const Term& x, double alpha, const Term& g) {
  const Term linear = x > 0;
  return where(linear, g, exp(where(linear, 0, x)) * alpha * g);
}

}  // namespace

std::optional<Gradients> composite_rule(const Step& step) {
  const Term& y = step.y;
  const Term& g = step.g;
  const Term x = y.operand(0);
  const auto backward = [&](Op op, const Terms& operands) {
    return Gradients{y.emit(op, operands, y.producer().attributes)};
  };
  switch (y.op()) {
    case Op::Relu: return Gradients{where(y <= 0, 0, g)};
    case Op::LeakyRelu: return Gradients{where(x > 0, g, cast(widen(g) * y[attr::kAlpha], g.dtype()))};
    case Op::Elu: return Gradients{cast(elu_rule(widen(x), y[attr::kAlpha], widen(g)), g.dtype())};
    case Op::FloorDivide: return Gradients(2, zeros_like(g));
    case Op::Tan:
    case Op::Asin:
    case Op::Acos:
    case Op::Atan:
    case Op::Sinh:
    case Op::Cosh:
    case Op::Asinh:
    case Op::Acosh:
    case Op::Atanh:
    case Op::Erfinv:
    case Op::NextAfter: return pointwise_rule(step);
    case Op::Gelu: return backward(Op::GeluBackward, {g, x});
    case Op::Silu: return backward(Op::SiluBackward, {g, x});
    case Op::Softmax: return backward(Op::SoftmaxBackward, {g, y});
    case Op::LogSoftmax: return backward(Op::LogSoftmaxBackward, {g, y});
    case Op::CrossEntropy: return backward(Op::CrossEntropyBackward, {g, x, y.operand(1), y.result(1)});
    case Op::LayerNorm: return norm_rule(step, Op::LayerNormBackward, {attr::kAxis(y[attr::kAxis])});
    case Op::BatchNorm: return norm_rule(step, Op::BatchNormBackward, {});
    case Op::GroupNorm: return norm_rule(step, Op::GroupNormBackward, {attr::kGroups(y[attr::kGroups])});
    case Op::Attention: return step.wanted[3] ? std::nullopt : std::optional(attention_rule(step));
    default: return window_rule(step);
  }
}

}  // namespace hagane::autograd
