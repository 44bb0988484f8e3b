#include <numbers>

#include "autograd/rules.h"

namespace hagane::autograd {
namespace {

using ir::Op;
using ir::Term;

Term sign(const Term& x) {
  const Term positive = cast(x > 0, x.dtype());
  return positive - cast(x < 0, x.dtype());
}

/// y = op(x)
Term unary_rule(Op op, const Term& x, const Term& y, const Term& g) {
  switch (op) {
    case Op::Abs: return g * sign(x);
    case Op::Sqrt: return g / (2 * y);
    case Op::Exp: return g * y;
    case Op::Expm1: return g * (y + 1);
    case Op::Log: return g / x;
    case Op::Log1p: return g / (x + 1);
    case Op::Log2: return g / (x * std::numbers::ln2);
    case Op::Log10: return g / (x * std::numbers::ln10);
    case Op::Tanh: return g * (1 - y * y);
    case Op::Erf: return g * (2 * std::numbers::inv_sqrtpi * exp(-(x * x)));
    case Op::Erfc: return -unary_rule(Op::Erf, x, y, g);
    case Op::Lgamma: return g * x.emit(Op::Digamma, {x});
    case Op::Sigmoid: return g * (1 - y) * y;
    case Op::Sin: return g * cos(x);
    case Op::Cos: return g * -sin(x);
    case Op::Tan: return g * (1 + y * y);
    case Op::Asin: return g / sqrt((1 - x) * (1 + x));
    case Op::Acos: return -unary_rule(Op::Asin, x, y, g);
    case Op::Atan: return g / (1 + x * x);
    case Op::Sinh: return g * x.emit(Op::Cosh, {x});
    case Op::Cosh: return g * x.emit(Op::Sinh, {x});
    case Op::Asinh: return g / sqrt(x * x + 1);
    case Op::Acosh: return g / sqrt((x - 1) * (x + 1));
    case Op::Atanh: return g / ((1 - x) * (1 + x));
    case Op::Erfinv: return g * (0.5 / std::numbers::inv_sqrtpi * exp(y * y));
    default: ir::internal_error(fmt::format("{} has no derivative rule", op));
  }
}

/// For an operand of maximum or minimum: all of `g` if it wins, and half at a tie.
Term share(const Term& g, const Term& loses, const Term& ties) { return where(loses, 0, where(ties, g * 0.5, g)); }

/// y = op(a, b), for operand `a` or `b`.
Term binary_rule(Op op, bool first, const Term& a, const Term& b, const Term& y, const Term& g) {
  const Term& self = first ? a : b;
  const Term& other = first ? b : a;
  switch (op) {
    case Op::Div: return first ? g / b : -(y / b) * g;
    case Op::Rem: return first ? g : -trunc(a / b) * g;
    case Op::Pow:
      if (first) return where(equal(b, 0), 0, g * (b * pow(a, b - 1)));
      return g * where(equal(a, 0) & (b >= 0), 0, y * log(a));
    case Op::Atan2: {
      const Term norm = a * a + b * b;
      return g * (first ? b : -a) * where(equal(norm, 0), 0, 1 / norm);
    }
    case Op::Hypot: return g * (self / y);
    case Op::Copysign: return first ? g * where(equal(a, 0), 0, y / a) : zeros_like(g);
    case Op::Maximum: return share(g, self < other, equal(a, b));
    case Op::Minimum: return share(g, self > other, equal(a, b));
    default: ir::internal_error(fmt::format("{} has no derivative rule", op));
  }
}

/// A rule of several steps computes in float32 and rounds once.
Term widened_rule(const Step& step, bool first) {
  const Term y = widen(step.y);
  const Term g = widen(step.g);
  const Term a = widen(step.y.operand(0));
  if (step.wanted.size() == 1) return cast(unary_rule(step.y.op(), a, y, g), step.g.dtype());
  return cast(binary_rule(step.y.op(), first, a, widen(step.y.operand(1)), y, g), step.g.dtype());
}

}  // namespace

Gradients pointwise_rule(const Step& step) {
  const Term& g = step.g;
  const ir::Terms x = step.y.operands();
  switch (step.y.op()) {
    case Op::Floor:
    case Op::Ceil:
    case Op::Trunc:
    case Op::Round: return {zeros_like(g)};
    case Op::Neg: return {-g};
    case Op::Cast: return {cast(g, x[0].dtype())};
    case Op::NextAfter: return {where(unequal(x[0], x[1]), g, 0), zeros_like(g)};
    case Op::Add: return {g, g};
    case Op::Sub: return step.each([&] { return g; }, [&] { return -g; });
    case Op::Mul: return step.each([&] { return g * x[1]; }, [&] { return g * x[0]; });
    case Op::Select:
      return step.each([] { return Term(); }, [&] { return where(x[0], g, 0); }, [&] { return where(x[0], 0, g); });
    default:
      if (x.size() == 1) return {widened_rule(step, true)};
      return step.each([&] { return widened_rule(step, true); }, [&] { return widened_rule(step, false); });
  }
}

}  // namespace hagane::autograd
