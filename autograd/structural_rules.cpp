#include "autograd/rules.h"

namespace hagane::autograd {
namespace {

using ir::Axes;
using ir::Op;
using ir::Region;
using ir::Term;
using ir::Terms;
namespace attr = ir::attr;

/// Undoes a broadcast from `shape`.
Term sum_to(const Term& g, const ir::Shape& shape) {
  Axes axes;
  for (int axis = 0; axis < g.rank(); ++axis) {
    if (shape[axis] != g.size(axis)) axes.push_back(axis);
  }
  return sum(g, axes);
}

Term scatter(const Term& base, const Term& source, Terms indices, const Axes& axes, bool wrap, bool accumulate) {
  indices.insert(indices.begin(), {base, source});
  return base.emit(Op::Scatter, indices, {attr::kAccumulate(accumulate), attr::kAxes(axes), attr::kWrap(wrap)});
}

Gradient strided_rule(const Term& x, Region region, const Term& g) {
  for (size_t axis = 0; axis < region.shape.size(); ++axis) {
    if (region.strides[axis] == 0) region.shape[axis] = 1;
  }
  const Term distinct = sum_to(g, region.shape);
  if (is_one_to_one(region)) return {distinct, region};

  // An element that is read several times gets the sum of their gradients.
  const ir::Shape all = {ir::element_count(x.shape())};
  const ir::Shape read = {ir::element_count(region.shape)};
  const Term places = reshape(strided(iota(g, all, 0), region.offset, region.shape, region.strides), read);
  const Term zeros = constant(g, {g.dtype(), 0}, all);
  return reshape(scatter(zeros, reshape(distinct, read), {places}, {0}, false, true), x.shape());
}

Gradients overwrite_rule(const Step& step) {
  const Region region = Region::of(step.y);
  return step.each([&] { return overwrite(step.g, zeros_like(step.y.operand(1)), region.offset, region.strides); },
                   [&] { return strided(step.g, region.offset, region.shape, region.strides); });
}

Gradients concat_rule(const Step& step) {
  const int64_t axis = step.y[attr::kAxis];
  Gradients gradients;
  ir::Expr start = 0;
  for (const Term& part : step.y.operands()) {
    gradients.emplace_back(step.wanted[gradients.size()] ? slice(step.g, axis, start, part.size(axis)) : Term());
    start += part.size(axis);
  }
  return gradients;
}

Gradients scatter_rule(const Step& step) {
  const Terms x = step.y.operands();
  const Terms indices(x.begin() + 2, x.end());
  const Axes& axes = step.y[attr::kAxes];
  const bool wrap = step.y[attr::kWrap];
  return step.each(
      [&] {
        return step.y[attr::kAccumulate] ? step.g : scatter(step.g, zeros_like(x[1]), indices, axes, wrap, false);
      },
      [&] {
        Terms operands = indices;
        operands.insert(operands.begin(), step.g);
        return step.g.emit(Op::Gather, operands, {attr::kAxes(axes), attr::kWrap(wrap)});
      });
}

/// Each element gets the product of the others, which cannot be had by dividing where there are zeros.
Term product_rule(const Term& x, const Axes& axes, const Term& g) {
  const Term zero = equal(x, 0);
  const Term nonzero = where(zero, 1, x);
  const Term others = x.emit(Op::Prod, {nonzero}, {attr::kAxes(axes)}) / nonzero;
  const Term zeros = cast(zero, DType::Int64);
  const Term no_other_zero = equal(sum(zeros, axes), zeros);
  return g * where(no_other_zero, others, 0);
}

/// The elements that tie for the extreme share its gradient evenly.
Term extreme_rule(const Term& x, const Term& y, const Term& g) {
  const Term wins = cast(equal(x, y), g.dtype());
  return g / sum(wins, y[attr::kAxes]) * wins;
}

}  // namespace

Gradients structural_rule(const Step& step) {
  const Term& y = step.y;
  const Term& g = step.g;
  const Term x = y.operand(0);
  switch (y.op()) {
    case Op::Reshape: return {reshape(g, x.shape())};
    case Op::Permute: return {permute(g, ir::inverse_permutation(y[attr::kAxes]))};
    case Op::Broadcast: return {sum_to(g, x.shape())};
    case Op::Slice: return {Gradient(g, Region::whole(x.shape()).sliced(y.producer().attributes))};
    case Op::Strided: return {strided_rule(x, Region::of(y), g)};
    case Op::Overwrite: return overwrite_rule(step);
    case Op::Concat: return concat_rule(step);
    case Op::Gather: {
      const Terms operands = y.operands();
      return {scatter(zeros_like(x), g, {operands.begin() + 1, operands.end()}, y[attr::kAxes], y[attr::kWrap], true)};
    }
    case Op::Scatter: return scatter_rule(step);
    case Op::Sum: return {broadcast(g, x.shape())};
    case Op::Prod: return {cast(product_rule(widen(x), y[attr::kAxes], widen(g)), g.dtype())};
    case Op::Amax:
    case Op::Amin: return {cast(extreme_rule(x, y, widen(g)), g.dtype())};
    case Op::Matmul:
      return step.each([&] { return matmul(g, transpose(y.operand(1))); }, [&] { return matmul(transpose(x), g); });
    default: ir::internal_error(fmt::format("{} has no derivative rule", y.op()));
  }
}

}  // namespace hagane::autograd
