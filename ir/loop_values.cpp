// The part of the Builder that makes pure values. Only integers and bools fold: they decide which code exists.
#include <algorithm>
#include <utility>

#include "ir/loop_builder.h"

namespace hagane::ir::loop {
namespace {

bool is_comparison(Op op) { return op == Op::Eq || op == Op::Ne || op == Op::Lt || op == Op::Le; }
bool is_division(Op op) { return op == Op::Div || op == Op::Rem; }

bool commutes(Op op) { return op == Op::Add || op == Op::Mul || op == Op::And || op == Op::Or || op == Op::Xor; }

/// `Integer` is int64_t or uint64_t. The Builder has already made divisors safe.
template <class Integer>
std::optional<uint64_t> fold_integers(Op op, Integer a, Integer b) {
  const auto bits = static_cast<uint64_t>(a);
  switch (op) {
    case Op::Neg: return -bits;
    case Op::Abs: return std::cmp_less(a, 0) ? -bits : bits;
    case Op::Add: return bits + b;
    case Op::Sub: return bits - b;
    case Op::Mul: return bits * b;
    case Op::Div: return a / b;
    case Op::Rem: return a % b;
    case Op::Maximum: return std::max(a, b);
    case Op::Minimum: return std::min(a, b);
    case Op::And: return a & b;
    case Op::Or: return a | b;
    case Op::Xor: return a ^ b;
    case Op::Shl: return bits << (b & 63);
    case Op::Shr: return a >> (b & 63);
    case Op::Eq: return a == b;
    case Op::Ne: return a != b;
    case Op::Lt: return a < b;
    case Op::Le: return a <= b;
    default: return std::nullopt;
  }
}

/// The right operand that makes `op` give its left one.
std::optional<Literal> neutral_element(Op op, DType dtype) {
  switch (op) {
    case Op::Add:
    case Op::Sub:
    case Op::Or:
    case Op::Xor:
    case Op::Shl:
    case Op::Shr: return Literal(dtype, 0);
    case Op::Mul:
    case Op::Div: return Literal(dtype, 1);
    case Op::And: return Literal(dtype, -1);
    default: return std::nullopt;
  }
}

/// The operand that `op` gives whatever the other one is.
std::optional<Literal> absorbing_element(Op op, DType dtype) {
  if (op == Op::Mul || op == Op::And) return Literal(dtype, 0);
  if (op == Op::Or) return Literal(dtype, -1);
  return std::nullopt;
}

}  // namespace

Value Builder::constant(const Literal& literal, int lanes) {
  return hoist({.kind = Kind::Constant, .type = {literal.dtype(), lanes}, .literal = literal});
}

std::optional<Literal> Builder::literal(Value value) const {
  ensure(static_cast<bool>(value), "an operand is missing");
  const Instruction& instruction = function_.instructions[value.id];
  return instruction.kind == Kind::Constant ? std::optional(instruction.literal) : std::nullopt;
}

Value Builder::ramp(DType dtype, int lanes) {
  return lanes == 1 ? constant({dtype, 0}) : hoist({.kind = Kind::Ramp, .type = {dtype, lanes}});
}

Value Builder::splat(Value value, int lanes) {
  if (value.type.lanes == lanes) return value;
  ensure(value.type.lanes == 1, "vectors of different lengths meet");
  if (const auto known = literal(value)) return constant(*known, lanes);
  return hoist({.kind = Kind::Splat, .type = {value.type.dtype, lanes}, .operands = {value.id}});
}

std::vector<int> Builder::repeat_scalars(const std::vector<Value>& operands) {
  int lanes = 1;
  for (const Value& operand : operands) lanes = std::max(lanes, operand.type.lanes);
  std::vector<int> ids;
  ids.reserve(operands.size());
  for (const Value& operand : operands) ids.push_back(splat(operand, lanes).id);
  return ids;
}

Value Builder::shuffle(Value a, Value b, const std::vector<int>& picks) {
  const Type type{a.type.dtype, static_cast<int>(picks.size())};
  std::vector<int> operands = repeat_scalars({a, b ? b : a});
  bool unchanged = type == value_of(operands[0]).type;
  for (int lane = 0; lane < type.lanes; ++lane) unchanged = unchanged && picks[lane] == lane;
  if (unchanged) return value_of(operands[0]);
  return hoist({.kind = Kind::Shuffle, .type = type, .operands = std::move(operands), .picks = picks});
}

Value Builder::fold(Op op, bool is_unsigned, const std::vector<int>& operands, Type type) {
  Value a = value_of(operands.front());
  Value b = value_of(operands.back());
  if (op == Op::Select) {
    if (const auto known = literal(a)) return value_of(operands[known->integer() != 0 ? 1 : 2]);
    return operands[1] == operands[2] ? b : Value{};
  }
  if (is_floating_point(a.type.dtype)) return {};
  if (commutes(op) && literal(a)) std::swap(a, b);
  const auto left = literal(a);
  const auto right = literal(b);
  if (!right) return {};
  if (right == neutral_element(op, a.type.dtype)) return a;
  if (right == absorbing_element(op, a.type.dtype)) return b;
  if (!left) return {};
  if (op == Op::Not) return operation(Op::Xor, false, {a, constant({type.dtype, -1})});
  const auto result = is_unsigned ? fold_integers(op, left->bits(), right->bits())
                                  : fold_integers(op, left->integer(), right->integer());
  return result ? constant({type.dtype, *result}, type.lanes) : Value{};
}

Value Builder::operation(Op op, bool is_unsigned, const std::vector<Value>& operands) {
  ensure(std::ssize(operands) == info(op).operands, "an op has the wrong number of operands");
  std::vector<int> ids = repeat_scalars(operands);
  Type type = value_of(ids.back()).type;
  ensure(is_machine_operation(op, type.dtype), "an op is not one machine operation");
  is_unsigned = is_unsigned || type.dtype == DType::UInt8 || type.dtype == DType::Bool;
  if (is_comparison(op)) type.dtype = DType::Bool;
  if (const Value folded = fold(op, is_unsigned, ids, type)) return folded;
  return hoist({.kind = Kind::Apply, .type = type, .operands = std::move(ids), .op = op, .is_unsigned = is_unsigned});
}

// The machine traps on a divisor of 0, and on the lowest integer over -1. Dividing by 1 instead is safe to hoist.
Value Builder::divide_signed(Op op, Value a, Value b) {
  const auto number = [&](int value) { return constant({a.type.dtype, value}); };
  const Value is_unsafe = apply_unsigned(Op::Le, apply(Op::Add, {b, number(1)}), number(1));
  const Value result = operation(op, false, {a, apply(Op::Select, {is_unsafe, number(1), b})});
  return op == Op::Rem ? result : apply(Op::Select, {is_unsafe, apply(Op::Neg, {a}), result});
}

Value Builder::apply(Op op, const std::vector<Value>& operands) {
  if (is_division(op) && operands.size() == 2 && is_integer(operands[0].type.dtype)) {
    const bool is_signed = is_signed_integer(operands[0].type.dtype);
    return is_signed ? divide_signed(op, operands[0], operands[1]) : apply_unsigned(op, operands[0], operands[1]);
  }
  return operation(op, false, operands);
}

Value Builder::apply_unsigned(Op op, Value a, Value b) {
  if (is_division(op)) b = operation(Op::Maximum, true, {b, constant({b.type.dtype, 1})});
  return operation(op, true, {a, b});
}

Value Builder::cast(Value value, DType dtype) {
  if (value.type.dtype == dtype) return value;
  if (const auto known = literal(value)) return constant(known->cast(dtype), value.type.lanes);
  if (dtype == DType::Bool) return apply(Op::Ne, {value, constant({value.type.dtype, 0})});
  const Instruction& source = function_.instructions[value.id];
  // A GPU rounds several times faster if the result can stay as wide.
  if (on_gpu() && is_half(value.type.dtype) && source.kind == Kind::Cast)
    return call(value.type.dtype == DType::Float16 ? "round_to_f16" : "round_to_bf16", {value_of(source.operands[0])});
  return hoist({.kind = Kind::Cast, .type = {dtype, value.type.lanes}, .operands = {value.id}});
}

Value Builder::bitcast(Value value, DType dtype) {
  if (value.type.dtype == dtype) return value;
  const int lanes = value.type.lanes * element_size(value.type.dtype) / element_size(dtype);
  if (const auto known = literal(value); known && lanes == value.type.lanes) {
    const uint64_t bits = known->bits();
    return constant(Literal::load(dtype, &bits), value.type.lanes);
  }
  const Instruction& source = function_.instructions[value.id];
  if (source.kind == Kind::Bitcast) return bitcast(value_of(source.operands[0]), dtype);
  return hoist({.kind = Kind::Bitcast, .type = {dtype, lanes}, .operands = {value.id}});
}

Value Builder::multiply_add(Value a, Value b, Value c) {
  if (!is_floating_point(a.type.dtype)) return apply(Op::Add, {apply(Op::Mul, {a, b}), c});
  const std::vector<int> operands = repeat_scalars({a, b, c});
  return hoist({.kind = Kind::MultiplyAdd, .type = value_of(operands[0]).type, .operands = operands});
}

Value Builder::add_products(DType elements, Value a, Value b, Value c) {
  const std::vector<int> operands = repeat_scalars({a, b, c});
  return hoist(
      {.kind = Kind::AddProducts, .type = value_of(operands[2]).type, .operands = operands, .literal = {elements, 0}});
}

Value Builder::call(std::string_view name, const std::vector<Value>& operands) {
  ensure(!operands.empty(), "a call has no operands");
  const std::vector<int> ids = repeat_scalars(operands);
  return hoist({.kind = Kind::Call, .type = value_of(ids[0]).type, .operands = ids, .callee = intern(name)});
}

}  // namespace hagane::ir::loop
