// Lets expansions, derivative rules and tests build graphs as if writing maths: `exp(x - amax(x, {1})) * 0.5`.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace hagane::ir {

/// A value with the graph it belongs to. Ops on it append nodes to that graph, with the origin of their first Term.
class Term {
 public:
  Term() = default;
  Term(Graph& graph, Value value, const Origin& origin = {}) : graph_(&graph), value_(value), origin_(origin) {}

  explicit operator bool() const { return static_cast<bool>(value_); }
  Value value() const { return value_; }
  const Origin& origin() const { return origin_; }

  const Node& producer() const { return graph_->producer(value_); }
  Op op() const { return producer().op; }
  /// An operand of the producer. It keeps this Term's origin.
  Term operand(size_t index) const { return {*graph_, producer().operands.at(index), origin_}; }
  std::vector<Term> operands() const;
  template <class T>
  const T& operator[](AttributeKey<T> key) const {
    return producer().attributes[key];
  }

  const TensorType& type() const { return graph_->type(value_); }
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  int rank() const { return type().rank(); }
  /// A negative axis counts from the end.
  const Expr& size(int64_t axis) const { return shape().at(axis < 0 ? axis + rank() : axis); }

  /// Another result of the same node.
  Term result(int index) const { return {*graph_, {value_.node, index}, origin_}; }

  /// Appends any node to the same graph, with the same origin.
  Term emit(Op op, const std::vector<Term>& operands, Attributes attributes = {}) const;

 private:
  Graph* graph_ = nullptr;
  Value value_;
  Origin origin_;
};

using Terms = std::vector<Term>;

/// An operand of a pointwise op: a Term, or a number that takes the dtype of the Term beside it.
struct TermOrNumber {
  TermOrNumber(const Term& term) : term(term) {}
  TermOrNumber(double number) : number(number) {}

  Term term;
  double number = 0;
};

// Sources. They take the graph and the origin from `beside`.
Term constant(const Term& beside, const Literal& value, const Shape& shape);
Term iota(const Term& beside, const Shape& shape, int64_t axis);
/// The value of a size, with rank 0.
Term size_value(const Term& beside, const Expr& size, DType dtype);
Term zeros_like(const Term& x);

// Pointwise ops. Their operands are broadcast against each other as in NumPy, but never promoted.
Term pointwise(Op op, const TermOrNumber& a, const TermOrNumber& b);
Term where(const Term& condition, const TermOrNumber& chosen, const TermOrNumber& otherwise);
Term cast(const Term& x, DType dtype);
/// `x` in the dtype that arithmetic on it is carried out in.
inline Term widen(const Term& x) { return cast(x, compute_dtype(x.dtype())); }

inline Term operator-(const Term& x) { return x.emit(Op::Neg, {x}); }
inline Term operator~(const Term& x) { return x.emit(Op::Not, {x}); }
inline Term abs(const Term& x) { return x.emit(Op::Abs, {x}); }
inline Term floor(const Term& x) { return x.emit(Op::Floor, {x}); }
inline Term trunc(const Term& x) { return x.emit(Op::Trunc, {x}); }
inline Term sqrt(const Term& x) { return x.emit(Op::Sqrt, {x}); }
inline Term exp(const Term& x) { return x.emit(Op::Exp, {x}); }
inline Term expm1(const Term& x) { return x.emit(Op::Expm1, {x}); }
inline Term log(const Term& x) { return x.emit(Op::Log, {x}); }
inline Term log1p(const Term& x) { return x.emit(Op::Log1p, {x}); }
inline Term erf(const Term& x) { return x.emit(Op::Erf, {x}); }
inline Term sigmoid(const Term& x) { return x.emit(Op::Sigmoid, {x}); }
inline Term sin(const Term& x) { return x.emit(Op::Sin, {x}); }
inline Term cos(const Term& x) { return x.emit(Op::Cos, {x}); }

inline Term operator+(const TermOrNumber& a, const TermOrNumber& b) { return pointwise(Op::Add, a, b); }
inline Term operator-(const TermOrNumber& a, const TermOrNumber& b) { return pointwise(Op::Sub, a, b); }
inline Term operator*(const TermOrNumber& a, const TermOrNumber& b) { return pointwise(Op::Mul, a, b); }
inline Term operator/(const TermOrNumber& a, const TermOrNumber& b) { return pointwise(Op::Div, a, b); }
inline Term operator&(const TermOrNumber& a, const TermOrNumber& b) { return pointwise(Op::And, a, b); }
inline Term operator|(const TermOrNumber& a, const TermOrNumber& b) { return pointwise(Op::Or, a, b); }
inline Term operator>>(const TermOrNumber& a, const TermOrNumber& b) { return pointwise(Op::Shr, a, b); }
inline Term operator<(const TermOrNumber& a, const TermOrNumber& b) { return pointwise(Op::Lt, a, b); }
inline Term operator<=(const TermOrNumber& a, const TermOrNumber& b) { return pointwise(Op::Le, a, b); }
inline Term operator>(const TermOrNumber& a, const TermOrNumber& b) { return pointwise(Op::Lt, b, a); }
inline Term operator>=(const TermOrNumber& a, const TermOrNumber& b) { return pointwise(Op::Le, b, a); }
inline Term equal(const TermOrNumber& a, const TermOrNumber& b) { return pointwise(Op::Eq, a, b); }
inline Term unequal(const TermOrNumber& a, const TermOrNumber& b) { return pointwise(Op::Ne, a, b); }
inline Term maximum(const TermOrNumber& a, const TermOrNumber& b) { return pointwise(Op::Maximum, a, b); }
inline Term pow(const TermOrNumber& a, const TermOrNumber& b) { return pointwise(Op::Pow, a, b); }

// Views. Those that would change nothing append nothing.
inline Term detach(const Term& x) { return x.emit(Op::Detach, {x}); }
Term reshape(const Term& x, const Shape& shape);
Term permute(const Term& x, const Axes& axes);
/// Swaps the last two axes.
Term transpose(const Term& x);
/// Adds leading axes as needed.
Term broadcast(const Term& x, const Shape& shape);
Term slice(const Term& x, int64_t axis, const Expr& start, const Expr& size, int64_t step = 1);
Term strided(const Term& x, const Expr& offset, const Shape& shape, const Shape& strides);

Term flip(const Term& x, int64_t axis);
/// Moves every element one place up along `axis`, and puts `first` in the place that this leaves free.
Term delay(const Term& x, int64_t axis, double first);
Term overwrite(const Term& base, const Term& patch, const Expr& offset, const Shape& strides);
Term concat(const Terms& parts, int64_t axis);

// Reductions. The axes stay, with size 1.
Term sum(const Term& x, const Axes& axes);
inline Term amax(const Term& x, const Axes& axes) { return x.emit(Op::Amax, {x}, {attr::kAxes(axes)}); }
inline Term scan(const Term& factor, const Term& term, int64_t axis) {
  return term.emit(Op::Scan, {factor, term}, {attr::kAxis(axis)});
}
inline Term matmul(const Term& a, const Term& b) { return a.emit(Op::Matmul, {a, b}); }

}  // namespace hagane::ir
