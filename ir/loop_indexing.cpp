// The part of the Builder that turns index expressions into instructions and memory accesses.
#include <algorithm>
#include <bit>
#include <limits>

#include "ir/loop_builder.h"

namespace hagane::ir::loop {
namespace {

/// Far from a Kernel's variables, so that one that was not substituted is noticed.
constexpr int kFirstVariable = 1 << 24;
constexpr int kScratchAlignment = 64;
/// How many operations deep a vector index is searched for evenly spaced lanes.
constexpr int kProgressionDepth = 8;

}  // namespace

Expr Builder::task(const Expr& tasks) { return variable(hoist({.kind = Kind::Task}), tasks); }

Expr Builder::variable(Value value, const Expr& extent) {
  ensure(value && value.type.dtype == DType::Int64, "an index is not an i64");
  variables_.push_back(value);
  return Expr::variable(kFirstVariable + static_cast<int>(variables_.size()) - 1, extent);
}

// Scalars and vectors are combined apart, so that just one scalar is repeated.
Value Builder::combine_outermost_first(Op op, std::vector<Value> values) {
  std::ranges::sort(values, {}, [&](Value value) { return std::pair(depth(value.id), value.id); });
  const auto combine = [&](Value a, Value b) {
    const Value result = apply(op, {a, b});
    if (result.id != a.id && result.id != b.id) function_.instructions[result.id].exact = true;
    return result;
  };
  Value scalars = integer(op == Op::Mul ? 1 : 0);
  Value vectors = scalars;
  for (const Value value : values) {
    Value& partial = value.type.lanes == 1 ? scalars : vectors;
    partial = combine(partial, value);
  }
  return combine(scalars, vectors);
}

Value Builder::evaluate(const Expr& expr) {
  if (expr.is_constant()) return integer(expr.constant());
  if (const auto found = evaluated_.find(expr); found != evaluated_.end()) return found->second;

  std::vector<Value> terms = {integer(expr.constant())};
  for (const Monomial& monomial : expr.monomials()) {
    std::vector<Value> factors = {integer(monomial.coefficient)};
    for (const auto& atom : monomial.factors) factors.push_back(evaluate_atom(*atom));
    terms.push_back(combine_outermost_first(Op::Mul, std::move(factors)));
  }
  const Value sum = combine_outermost_first(Op::Add, std::move(terms));
  evaluated_.emplace(expr, sum);
  return sum;
}

Value Builder::evaluate_atom(const Atom& atom) {
  switch (atom.kind) {
    case Atom::Kind::Symbol: return hoist({.kind = Kind::Symbol, .target = atom.id});
    case Atom::Kind::Variable: {
      const int position = atom.id - kFirstVariable;
      ensure(position >= 0 && position < std::ssize(variables_), "an index has a variable that no loop defines");
      return variables_[position];
    }
    case Atom::Kind::Min: return apply(Op::Minimum, {evaluate(atom.left), evaluate(atom.right)});
    case Atom::Kind::Max: return apply(Op::Maximum, {evaluate(atom.left), evaluate(atom.right)});
    default: return evaluate_division(atom);
  }
}

Value Builder::evaluate_division(const Atom& atom) {
  const bool is_mod = atom.kind == Atom::Kind::Mod;
  const Op op = is_mod ? Op::Rem : Op::Div;
  const Value dividend = evaluate(atom.left);
  const Value divisor = evaluate(atom.right);

  if (const auto known = literal(divisor); known && std::has_single_bit(known->bits())) {
    return is_mod ? apply(Op::And, {dividend, integer(known->integer() - 1)})
                  : apply(Op::Shr, {dividend, integer(std::countr_zero(known->bits()))});
  }
  if (prove_le(0, atom.left)) {
    constexpr int64_t kNarrowLimit = std::numeric_limits<int32_t>::max();
    const bool is_narrow = prove_le(atom.left, kNarrowLimit) && prove_le(atom.right, kNarrowLimit);
    const DType dtype = is_narrow ? DType::Int32 : DType::Int64;
    return cast(apply_unsigned(op, cast(dividend, dtype), cast(divisor, dtype)), DType::Int64);
  }
  // For a negative a, floor(a / d) is ~(~a / d).
  const Value sign = apply(Op::Shr, {dividend, integer(63)});
  const Value quotient = apply(Op::Xor, {apply_unsigned(Op::Div, apply(Op::Xor, {dividend, sign}), divisor), sign});
  return is_mod ? apply(Op::Sub, {dividend, apply(Op::Mul, {quotient, divisor})}) : quotient;
}

std::optional<Builder::Progression> Builder::as_progression(Value value, int budget) {
  const Instruction source = function_.instructions[value.id];  // a copy, since the list grows below
  if (source.kind == Kind::Ramp) return Progression{integer(0), integer(1)};
  if (source.kind == Kind::Constant) return Progression{constant(source.literal), integer(0)};
  if (source.kind == Kind::Splat) return Progression{value_of(source.operands[0]), integer(0)};
  if (budget == 0 || (source.op != Op::Add && source.op != Op::Sub && source.op != Op::Mul)) return std::nullopt;

  auto a = as_progression(value_of(source.operands[0]), budget - 1);
  auto b = a ? as_progression(value_of(source.operands[1]), budget - 1) : std::nullopt;
  if (!a || !b) return std::nullopt;
  const Value first = apply(source.op, {a->first, b->first});
  if (source.op != Op::Mul) return Progression{first, apply(source.op, {a->step, b->step})};
  if (a->step.id == integer(0).id) std::swap(a, b);
  if (b->step.id != integer(0).id) return std::nullopt;
  return Progression{first, apply(Op::Mul, {a->step, b->first})};
}

Memory Builder::buffer(int position) const {
  ensure(position >= 0 && position < std::ssize(function_.buffers), "a kernel has no such buffer");
  return {position, function_.buffers[position]};
}

Memory Builder::scratch(DType dtype, const Expr& elements) {
  const int per_line = kScratchAlignment / element_size(dtype);
  regions_.push_back({Instruction::kScratch, scratch_lines_ * per_line});
  scratch_lines_ += ceil_div(elements, per_line);
  function_.scratch_bytes = scratch_lines_ * kScratchAlignment;
  return {static_cast<int>(regions_.size()) - 1, dtype};
}

// The constant part stays out of the index, so that unrolled accesses share one address.
Instruction Builder::access(Kind kind, Memory memory, const Expr& index, int lanes, Value mask) {
  ensure(memory.id >= 0 && memory.id < std::ssize(regions_), "an access names no memory");
  const Region& region = regions_[memory.id];
  const Expr place = region.start + index;
  Progression address{evaluate(place - place.constant()), integer(1)};
  const int together = std::min(lanes, kWidestAccess / element_size(memory.dtype));
  const bool aligned = on_gpu() && address.first.type.lanes == 1 && divide_exactly(place, together);
  if (address.first.type.lanes > 1) {
    lanes = std::max(lanes, address.first.type.lanes);
    address = as_progression(splat(address.first, lanes), kProgressionDepth).value_or(address);
  }

  if (!mask) mask = constant({DType::Bool, true});
  if (const auto known = literal(mask)) mask = constant(*known);
  if (const Instruction& source = function_.instructions[mask.id]; source.kind == Kind::Splat) {
    mask = value_of(source.operands[0]);
  }
  return {.kind = kind,
          .type = {memory.dtype, lanes},
          .operands = {address.first.id, address.step.id, mask.id},
          .target = region.target,
          .offset = place.constant(),
          .aligned = aligned};
}

Value Builder::load(Memory memory, const Expr& index, int lanes, Value mask) {
  return append(access(Kind::Load, memory, index, lanes, mask));
}

void Builder::store(Memory memory, const Expr& index, Value value, Value mask) {
  Instruction store = access(Kind::Store, memory, index, std::max(value.type.lanes, mask.type.lanes), mask);
  store.operands.push_back(splat(value, store.type.lanes).id);
  append(std::move(store));
}

void Builder::prefetch(Memory memory, const Expr& index) { append(access(Kind::Prefetch, memory, index, 1, {})); }

}  // namespace hagane::ir::loop
