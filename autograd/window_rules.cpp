// A convolution, its transpose and its weight gradient are one trilinear form with a different argument left out, so
// the derivatives of each are the other two.

#include "autograd/rules.h"

namespace hagane::autograd {
namespace {

using ir::Axes;
using ir::Op;
using ir::Shape;
using ir::Term;
namespace attr = ir::attr;

Shape spatial_sizes(const Term& x) { return {x.shape().begin() + 2, x.shape().end()}; }

/// The attributes of `node` without those that give sizes, and with `more`.
ir::Attributes settings(const Term& node, std::vector<ir::Attribute> more = {}) {
  const bool pools = node.op() == Op::MaxPool || node.op() == Op::AvgPool;
  for (const ir::Attribute& item : node.producer().attributes.items()) {
    if (item.name != attr::kShape.name && (pools || item.name != attr::kWindow.name)) more.push_back(item);
  }
  return ir::Attributes(std::move(more));
}

/// The three forms, with the settings of one node.
struct Convolutions {
  Term node;

  /// `like` may have fewer positions than fit, if it is what a transpose with output padding was given.
  Term forward(const Term& x, const Term& weight, const Term& like) const {
    Term y = node.emit(Op::Convolution, {x, weight}, settings(node));
    for (int axis = 2; axis < y.rank(); ++axis) y = slice(y, axis, 0, like.size(axis));
    return y;
  }

  Term input(const Term& y, const Term& weight, const Term& like) const {
    return node.emit(Op::ConvolutionTranspose, {y, weight}, settings(node, {attr::kShape(spatial_sizes(like))}));
  }

  Term weight(const Term& y, const Term& x, const Term& like) const {
    Axes window;
    for (const ir::Expr& size : spatial_sizes(like)) window.push_back(size.constant());
    return node.emit(Op::ConvolutionWeight, {y, x}, settings(node, {attr::kWindow(window)}));
  }
};

Gradients convolution_rule(const Step& step) {
  const Convolutions of = {step.y};
  const Term& g = step.g;
  const Term a = step.y.operand(0);
  const Term b = step.y.operand(1);
  if (step.y.op() == Op::ConvolutionWeight) {
    return step.each([&] { return of.forward(b, g, a); }, [&] { return of.input(a, g, b); });
  }
  Gradients gradients = step.y.op() == Op::Convolution
                            ? step.each([&] { return of.input(g, b, a); }, [&] { return of.weight(g, a, b); })
                            : step.each([&] { return of.forward(g, b, a); }, [&] { return of.weight(a, g, b); });
  if (step.wanted.size() == 3 && step.wanted[2]) {
    Axes others = ir::axis_range(1, g.rank());
    others[0] = 0;
    gradients.emplace_back(reshape(sum(g, others), {g.size(1)}));
  }
  return gradients;
}

Term adaptive_max_pool_rule(const Term& x, const Term& indices, const Term& g) {
  const auto flat = [](const Term& t) {
    return reshape(t, {t.size(0), t.size(1), ir::element_count(spatial_sizes(t))});
  };
  const Term dx = g.emit(Op::Scatter, {flat(zeros_like(x)), flat(g), flat(indices)},
                         {attr::kAccumulate(true), attr::kAxes({2}), attr::kWrap(false)});
  return reshape(dx, x.shape());
}

}  // namespace

std::optional<Gradients> window_rule(const Step& step) {
  const Term& y = step.y;
  const Term x = y.operand(0);
  const auto backward = [&](Op op, const ir::Terms& operands) {
    return Gradients{y.emit(op, operands, settings(y, {attr::kShape(spatial_sizes(x))}))};
  };
  switch (y.op()) {
    case Op::Convolution:
    case Op::ConvolutionTranspose:
    case Op::ConvolutionWeight: return convolution_rule(step);
    case Op::MaxPool: return backward(Op::MaxPoolBackward, {step.g, y.result(1)});
    case Op::AvgPool: return backward(Op::AvgPoolBackward, {step.g});
    case Op::AdaptiveAvgPool: return backward(Op::AdaptiveAvgPoolBackward, {step.g});
    case Op::AdaptiveMaxPool: return Gradients{adaptive_max_pool_rule(x, y.result(1), step.g)};
    default: return std::nullopt;
  }
}

}  // namespace hagane::autograd
