#include "ir/term.h"

namespace hagane::ir {
namespace {

/// The shape that both would be broadcast to. Sizes that clash are left for `broadcast` to refuse.
Shape common_shape(Shape a, Shape b) {
  if (a.size() < b.size()) std::swap(a, b);
  for (auto size = a.rbegin(), other = b.rbegin(); other != b.rend(); ++size, ++other) {
    if (*size == 1) *size = *other;
  }
  return a;
}

/// Both as Terms of one shape, to which `shape` can be broadcast as well.
Terms align(const TermOrNumber& a, const TermOrNumber& b, Shape shape) {
  const Term& leader = a.term ? a.term : b.term;
  ensure(static_cast<bool>(leader), "a pointwise op has only numbers for operands");
  if (a.term) shape = common_shape(shape, a.term.shape());
  if (b.term) shape = common_shape(shape, b.term.shape());
  const auto fit = [&](const TermOrNumber& operand) {
    return operand.term ? broadcast(operand.term, shape) : constant(leader, {leader.dtype(), operand.number}, shape);
  };
  return {fit(a), fit(b)};
}

}  // namespace

Terms Term::operands() const {
  Terms all;
  for (const Value operand : producer().operands) all.emplace_back(*graph_, operand, origin_);
  return all;
}

Term Term::emit(Op op, const Terms& operands, Attributes attributes) const {
  std::vector<Value> values(operands.size());
  std::ranges::transform(operands, values.begin(), &Term::value);
  return {*graph_, graph_->add(op, std::move(values), std::move(attributes), origin_), origin_};
}

Term constant(const Term& beside, const Literal& value, const Shape& shape) {
  return beside.emit(Op::Constant, {}, {attr::kShape(shape), attr::kValue(value)});
}

Term iota(const Term& beside, const Shape& shape, int64_t axis) {
  return beside.emit(Op::Iota, {}, {attr::kAxis(axis), attr::kShape(shape)});
}

Term size_value(const Term& beside, const Expr& size, DType dtype) {
  if (size.is_constant()) return constant(beside, {dtype, size.constant()}, {});
  return cast(beside.emit(Op::Size, {}, {attr::kSize(size)}), dtype);
}

Term zeros_like(const Term& x) { return constant(x, {x.dtype(), 0}, x.shape()); }

Term pointwise(Op op, const TermOrNumber& a, const TermOrNumber& b) {
  const Terms operands = align(a, b, {});
  return operands[0].emit(op, operands);
}

Term where(const Term& condition, const TermOrNumber& chosen, const TermOrNumber& otherwise) {
  const Terms choices = align(chosen, otherwise, condition.shape());
  return condition.emit(Op::Select, {broadcast(condition, choices[0].shape()), choices[0], choices[1]});
}

Term cast(const Term& x, DType dtype) { return x.dtype() == dtype ? x : x.emit(Op::Cast, {x}, {attr::kDType(dtype)}); }

Term reshape(const Term& x, const Shape& shape) {
  return x.shape() == shape ? x : x.emit(Op::Reshape, {x}, {attr::kShape(shape)});
}

Term permute(const Term& x, const Axes& axes) {
  return axes == axis_range(0, x.rank()) ? x : x.emit(Op::Permute, {x}, {attr::kAxes(axes)});
}

Term transpose(const Term& x) {
  ensure(x.rank() >= 2, "only matrices can be transposed");
  Axes axes = axis_range(0, x.rank());
  std::swap(axes[x.rank() - 2], axes[x.rank() - 1]);
  return permute(x, axes);
}

Term broadcast(const Term& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  Shape padded = x.shape();
  if (padded.size() < shape.size()) padded.insert(padded.begin(), shape.size() - padded.size(), 1);
  const Term aligned = reshape(x, padded);
  return padded == shape ? aligned : x.emit(Op::Broadcast, {aligned}, {attr::kShape(shape)});
}

Term slice(const Term& x, int64_t axis, const Expr& start, const Expr& size, int64_t step) {
  if (start == 0 && step == 1 && size == x.size(axis)) return x;
  return x.emit(Op::Slice, {x}, {attr::kAxis(axis), attr::kSize(size), attr::kStart(start), attr::kStep(step)});
}

Term strided(const Term& x, const Expr& offset, const Shape& shape, const Shape& strides) {
  return x.emit(Op::Strided, {x}, {attr::kOffset(offset), attr::kShape(shape), attr::kStrides(strides)});
}

Term flip(const Term& x, int64_t axis) { return slice(x, axis, x.size(axis) - 1, x.size(axis), -1); }

Term delay(const Term& x, int64_t axis, double first) {
  Shape head = x.shape();
  head[axis] = min(head[axis], 1);
  return concat({constant(x, {x.dtype(), first}, head), slice(x, axis, 0, x.size(axis) - head[axis])}, axis);
}

Term overwrite(const Term& base, const Term& patch, const Expr& offset, const Shape& strides) {
  return base.emit(Op::Overwrite, {base, patch}, {attr::kOffset(offset), attr::kStrides(strides)});
}

Term concat(const Terms& parts, int64_t axis) {
  return parts.size() == 1 ? parts[0] : parts.at(0).emit(Op::Concat, parts, {attr::kAxis(axis)});
}

Term sum(const Term& x, const Axes& axes) { return axes.empty() ? x : x.emit(Op::Sum, {x}, {attr::kAxes(axes)}); }

}  // namespace hagane::ir
