#pragma once

#include <concepts>

#include "ir/loop_builder.h"

namespace hagane::codegen {

/// A Loop IR value with operators, so that the code which emits a formula reads like it. Each operator is one
/// machine operation, and a C++ number takes the dtype of the Number beside it.
class Number {
 public:
  Number(ir::loop::Builder& emit, ir::loop::Value value) : emit_(&emit), value_(value) {}

  ir::loop::Builder& emit() const { return *emit_; }
  ir::loop::Value value() const { return value_; }
  DType dtype() const { return value_.type.dtype; }
  int lanes() const { return value_.type.lanes; }
  std::optional<ir::Literal> literal() const { return emit_->literal(value_); }

  /// `other` as a Number that can be combined with this one.
  template <class T>
  Number like(const T& other) const {
    if constexpr (std::same_as<T, Number>) {
      return other;
    } else {
      return {*emit_, emit_->constant({dtype(), other})};
    }
  }

  Number apply(ir::Op op) const { return {*emit_, emit_->apply(op, {value_})}; }
  Number apply(ir::Op op, const auto& right) const { return {*emit_, emit_->apply(op, {value_, like(right).value_})}; }
  Number apply_unsigned(ir::Op op, const auto& right) const {
    return {*emit_, emit_->apply_unsigned(op, value_, like(right).value_)};
  }

  Number splat(int lanes) const { return {*emit_, emit_->splat(value_, lanes)}; }
  Number cast(DType dtype) const { return {*emit_, emit_->cast(value_, dtype)}; }
  Number bitcast(DType dtype) const { return {*emit_, emit_->bitcast(value_, dtype)}; }
  /// Of a float32 or float64: the integer with the same bits.
  Number bits() const { return bitcast(dtype() == DType::Float32 ? DType::Int32 : DType::Int64); }

  Number operator-() const { return apply(ir::Op::Neg); }
  Number operator+(const auto& right) const { return apply(ir::Op::Add, right); }
  Number operator-(const auto& right) const { return apply(ir::Op::Sub, right); }
  Number operator*(const auto& right) const { return apply(ir::Op::Mul, right); }
  Number operator/(const auto& right) const { return apply(ir::Op::Div, right); }
  Number operator&(const auto& right) const { return apply(ir::Op::And, right); }
  Number operator|(const auto& right) const { return apply(ir::Op::Or, right); }
  Number operator^(const auto& right) const { return apply(ir::Op::Xor, right); }
  Number operator<<(const auto& right) const { return apply(ir::Op::Shl, right); }
  /// Shifts in zeros, whatever the sign.
  Number operator>>(const auto& right) const { return apply_unsigned(ir::Op::Shr, right); }
  Number operator<(const auto& right) const { return apply(ir::Op::Lt, right); }
  Number operator<=(const auto& right) const { return apply(ir::Op::Le, right); }
  Number operator>(const auto& right) const { return like(right) < *this; }
  Number equals(const auto& right) const { return apply(ir::Op::Eq, right); }
  Number is_nan() const { return apply(ir::Op::Ne, *this); }

 private:
  ir::loop::Builder* emit_;
  ir::loop::Value value_;
};

/// A Number that a loop or a branch can change. What is computed from it stays in the scope that reads it.
class Variable {
 public:
  explicit Variable(Number initial) : emit_(&initial.emit()), local_(emit_->local(initial.value())) {}

  Number get() const { return {*emit_, emit_->get(local_)}; }
  void set(Number value) const { emit_->set(local_, value.value()); }

 private:
  ir::loop::Builder* emit_;
  ir::loop::Local local_;
};

inline Number abs(Number x) { return x.apply(ir::Op::Abs); }

/// a * b + c
Number multiply_add(Number a, const auto& b, const auto& c) {
  return {a.emit(), a.emit().multiply_add(a.value(), a.like(b).value(), a.like(c).value())};
}

Number select(Number condition, const auto& chosen, Number otherwise) {
  const std::vector operands = {condition.value(), otherwise.like(chosen).value(), otherwise.value()};
  return {condition.emit(), condition.emit().apply(ir::Op::Select, operands)};
}

}  // namespace hagane::codegen
