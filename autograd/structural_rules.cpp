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
    // An empty view may start anywhere, so it must stay empty.
    if (region.strides[axis] == 0 && region.shape[axis] != 0) region.shape[axis] = 1;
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

/// Each result element is a product or an extreme of its base element and the sources that reach it, and hands its
/// gradient back as those reductions do.
Gradients reducing_scatter_rule(const Step& step) {
  const Terms x = step.y.operands();
  const ir::Attributes& attributes = step.y.producer().attributes;
  const Terms indices(x.begin() + 2, x.end());
  const auto indexed = [&](Op op, Terms operands) {
    operands.insert(operands.end(), indices.begin(), indices.end());
    return step.y.emit(op, operands, attributes);
  };
  const auto at_sources = [&](const Term& term) { return indexed(Op::Gather, {term}); };
  const auto count = [&](const Term& in_base, const Term& in_source) {
    return scatter(cast(in_base, DType::Int64), cast(in_source, DType::Int64), indices, attributes[attr::kAxes],
                   attributes[attr::kWrap], true);
  };
  const auto narrow = [&](const Term& term) { return cast(term, step.g.dtype()); };
  const Term g = widen(step.g);

  if (step.y.op() != Op::ScatterMul) {
    const Term base_wins = equal(x[0], step.y);
    const Term source_wins = equal(x[1], at_sources(step.y));
    const Term share = narrow(g / cast(count(base_wins, source_wins), g.dtype()));
    return step.each([&] { return where(base_wins, share, 0); },
                     [&] { return where(source_wins, at_sources(share), 0); });
  }
  const auto nonzero = [](const Term& factor) { return where(equal(factor, 0), 1, widen(factor)); };
  const Term zeros = count(equal(x[0], 0), equal(x[1], 0));
  const Term scaled = g * indexed(Op::ScatterMul, {nonzero(x[0]), nonzero(x[1])});
  const auto others = [&](const Term& factor, const Term& all, const Term& zero_count) {
    return narrow(where(equal(zero_count, cast(equal(factor, 0), DType::Int64)), all / nonzero(factor), 0));
  };
  return step.each([&] { return others(x[0], scaled, zeros); },
                   [&] { return others(x[1], at_sources(scaled), at_sources(zeros)); });
}

/// The gradient flows down the row by the same recurrence: r[i] = a[i + 1] * r[i + 1] + g[i].
Gradients scan_rule(const Step& step) {
  const int64_t axis = step.y[attr::kAxis];
  const Term factor = step.y.operand(0);
  const Term next_factor = factor.op() == Op::Constant ? factor : delay(flip(factor, axis), axis, 0);
  const Term flow = flip(scan(next_factor, flip(step.g, axis), axis), axis);
  return step.each([&] { return flow * delay(step.y, axis, 0); }, [&] { return flow; });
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
    case Op::Barrier: return {g};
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
    case Op::ScatterMul:
    case Op::ScatterMax:
    case Op::ScatterMin: return reducing_scatter_rule(step);
    case Op::Scan: return scan_rule(step);
    case Op::Sum: return {broadcast(g, x.shape())};
    case Op::Prod: return {cast(product_rule(widen(x), y[attr::kAxes], widen(g)), g.dtype())};
    case Op::Amax:
    case Op::Amin: return {cast(extreme_rule(x, y, widen(g)), g.dtype())};
    case Op::Matmul:
      return step.each([&] { return matmul(g, transpose(y.operand(1))); }, [&] { return matmul(transpose(x), g); });
    case Op::Invoke:
    case Op::Load:
    case Op::Store: ir::fail(y.origin(), "{} has no derivative", y.op());
    default: ir::internal_error(fmt::format("{} has no derivative rule", y.op()));
  }
}

}  // namespace hagane::autograd
