#include "codegen/lower/reducer.h"

#include "codegen/lower/pointwise.h"

namespace hagane::codegen {
namespace {

using ir::Literal;
using ir::Op;
using ir::loop::Local;
using ir::loop::Value;

Literal nowhere() { return Literal::highest(DType::Int64); }

}  // namespace

Reducer::State Reducer::identity(int lanes) const {
  Literal start(dtype_, op_ == Op::Prod ? 1 : 0);
  if (op_ == Op::Amax || op_ == Op::Argmax) start = Literal::lowest(dtype_);
  if (op_ == Op::Amin || op_ == Op::Argmin) start = Literal::highest(dtype_);
  return {emit_->constant(start, lanes), locates() ? emit_->constant(nowhere(), lanes) : Value()};
}

Reducer::State Reducer::combine(const State& next, const State& so_far) const {
  const Value a = next.value;
  const Value b = so_far.value;
  if (!locates()) {
    const Op op = op_ == Op::Sum ? Op::Add : op_ == Op::Prod ? Op::Mul : op_ == Op::Amax ? Op::Maximum : Op::Minimum;
    // A reduction may give either of two zeros, which leaves one instruction.
    if (emit_->on_gpu() && dtype_ == DType::Float32 && (op == Op::Maximum || op == Op::Minimum))
      return {emit_->call(op == Op::Maximum ? "max_or_nan" : "min_or_nan", {a, b})};
    return {lower_pointwise(*emit_, op, a.type.dtype, {a, b})};
  }
  const auto test = [&](Op op, Value x, Value y) { return lower_pointwise(*emit_, op, DType::Bool, {x, y}); };
  const Value a_is_nan = test(Op::Ne, a, a);
  const Value beats = test(Op::Or, op_ == Op::Argmax ? test(Op::Lt, b, a) : test(Op::Lt, a, b),
                           test(Op::And, a_is_nan, test(Op::Eq, b, b)));
  const Value matches = test(Op::Or, test(Op::Eq, a, b), a_is_nan);
  return select(test(Op::Or, beats, test(Op::And, matches, test(Op::Lt, next.place, so_far.place))), next, so_far);
}

Reducer::State Reducer::select(Value condition, const State& a, const State& b) const {
  if (!condition) return a;
  return {emit_->apply(Op::Select, {condition, a.value, b.value}),
          locates() ? emit_->apply(Op::Select, {condition, a.place, b.place}) : Value()};
}

Value Reducer::result(const State& state) const {
  if (!locates()) return state.value;
  const Value empty = emit_->apply(Op::Eq, {state.place, emit_->constant(nowhere())});
  return emit_->apply(Op::Select, {empty, emit_->constant({DType::Int64, 0}), state.place});
}

Reducer::State Reducer::each(const State& state, const std::function<Value(Value)>& change) const {
  return {change(state.value), locates() ? change(state.place) : Value()};
}

Reducer::Partial Reducer::partial(const State& initial) const {
  return {emit_->local(initial.value), locates() ? emit_->local(initial.place) : Local()};
}

Reducer::State Reducer::get(const Partial& partial) const {
  return {emit_->get(partial.value), locates() ? emit_->get(partial.place) : Value()};
}

void Reducer::set(const Partial& partial, const State& state) const {
  emit_->set(partial.value, state.value);
  if (locates()) emit_->set(partial.place, state.place);
}

}  // namespace hagane::codegen
