#include "codegen/lower/accumulator.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "codegen/lower/number.h"
#include "codegen/lower/pointwise.h"

namespace hagane::codegen {
namespace {

using ir::Literal;
using ir::Op;
using ir::loop::Local;
using ir::loop::Value;

bool is_dot(const ir::Instruction& reduction) { return reduction.kind == ir::Instruction::Kind::Dot; }

Literal nowhere() { return Literal::highest(DType::Int64); }

}  // namespace

Accumulator::Accumulator(ir::loop::Builder& emit, const ir::Kernel& kernel, int position,
                         const std::vector<int>& widths, int result_lanes, bool blocked)
    : emit_(emit),
      reduction_(kernel.body[position]),
      op_(is_dot(reduction_) ? Op::Sum : reduction_.op),
      dtype_(kernel.body[reduction_.operands[0]].dtype),
      result_lanes_(result_lanes) {
  for (const int lanes : widths) {
    const State start = identity(lanes);
    partials_.push_back({emit.local(start.value), locates() ? emit.local(start.place) : Local()});
  }
  if (orders_floats()) {
    for (const int lanes : widths) nans_.push_back(emit.local(emit.constant({dtype_, 0}, lanes)));
  }
  if (blocked && op_ == Op::Sum && is_floating_point(dtype_))
    total_ = emit.local(emit.constant({DType::Float64, 0}, widths.back()));
  if (total_ && dtype_ == DType::Float64) lost_ = emit.local(emit.get(*total_));
}

Accumulator::State Accumulator::identity(int lanes) const {
  Literal start(dtype_, op_ == Op::Prod ? 1 : 0);
  if (op_ == Op::Amax || op_ == Op::Argmax) start = Literal::lowest(dtype_);
  if (op_ == Op::Amin || op_ == Op::Argmin) start = Literal::highest(dtype_);
  return {emit_.constant(start, lanes), locates() ? emit_.constant(nowhere(), lanes) : Value()};
}

Accumulator::State Accumulator::get(const Candidate<Local>& partial) const {
  return {emit_.get(partial.value), locates() ? emit_.get(partial.place) : Value()};
}

void Accumulator::set(const Candidate<Local>& partial, const State& state) const {
  emit_.set(partial.value, state.value);
  if (locates()) emit_.set(partial.place, state.place);
}

Accumulator::State Accumulator::select(Value condition, const State& a, const State& b) const {
  return {emit_.apply(Op::Select, {condition, a.value, b.value}),
          locates() ? emit_.apply(Op::Select, {condition, a.place, b.place}) : Value()};
}

Accumulator::State Accumulator::combine(const State& next, const State& so_far) const {
  const Value a = next.value;
  const Value b = so_far.value;
  if (orders_floats()) {
    const Value beats = op_ == Op::Amax ? emit_.apply(Op::Lt, {b, a}) : emit_.apply(Op::Lt, {a, b});
    return {emit_.apply(Op::Select, {beats, a, b})};
  }
  if (!locates()) {
    const Op op = op_ == Op::Sum ? Op::Add : op_ == Op::Prod ? Op::Mul : op_ == Op::Amax ? Op::Maximum : Op::Minimum;
    return {lower_pointwise(emit_, op, a.type.dtype, {a, b})};
  }
  const auto test = [&](Op op, Value x, Value y) { return lower_pointwise(emit_, op, DType::Bool, {x, y}); };
  const Value a_is_nan = test(Op::Ne, a, a);
  const Value beats = test(Op::Or, op_ == Op::Argmax ? test(Op::Lt, b, a) : test(Op::Lt, a, b),
                           test(Op::And, a_is_nan, test(Op::Eq, b, b)));
  const Value matches = test(Op::Or, test(Op::Eq, a, b), a_is_nan);
  return select(test(Op::Or, beats, test(Op::And, matches, test(Op::Lt, next.place, so_far.place))), next, so_far);
}

Accumulator::State Accumulator::fold(State state, int lanes) const {
  while (state.value.type.lanes > lanes) {
    std::vector<int> picks(state.value.type.lanes / 2);
    const auto half = [&](int first) {
      std::iota(picks.begin(), picks.end(), first);
      return State{emit_.shuffle(state.value, state.value, picks),
                   locates() ? emit_.shuffle(state.place, state.place, picks) : Value()};
    };
    const State low = half(0);
    state = combine(half(static_cast<int>(picks.size())), low);
  }
  return state;
}

void Accumulator::add(Point& point) {
  const int lanes = point.lanes().count;
  const auto& partial =
      *std::ranges::find(partials_, lanes, [](const Candidate<Local>& it) { return it.value.type.lanes; });
  const Value first = point.vector(reduction_.operands.front());
  const Value last = point.vector(reduction_.operands.back());
  emit_.set_origin(reduction_.origin);
  const State so_far = get(partial);
  const Value place = locates() ? emit_.splat(emit_.evaluate(point.locate(reduction_.index)), lanes) : Value();
  const State next =
      is_dot(reduction_) ? State{emit_.multiply_add(first, last, so_far.value)} : combine({first, place}, so_far);
  // Where each lane is a row of its own, an idle one harms nothing.
  const bool masked = point.lanes().mask && result_lanes_ == 1;
  set(partial, masked ? select(point.lanes().mask, next, so_far) : next);
  if (!orders_floats()) return;
  const Local nans = nans_[&partial - partials_.data()];
  Value is_nan = emit_.apply(Op::Ne, {first, first});
  if (masked) is_nan = emit_.apply(Op::And, {is_nan, point.lanes().mask});
  emit_.set(nans, emit_.apply(Op::Select, {is_nan, first, emit_.get(nans)}));
}

Accumulator::State Accumulator::gather_partials() const {
  State state = fold(get(partials_.front()), partials_.back().value.type.lanes);
  return partials_.size() > 1 ? combine(get(partials_.back()), state) : state;
}

void Accumulator::end_block() {
  if (!total_) return;
  const Number before(emit_, emit_.get(*total_));
  const Number block = Number(emit_, gather_partials().value).cast(DType::Float64);
  const Number after = before + block;
  emit_.set(*total_, after.value());
  if (lost_) {  // Knuth's two-sum
    const Number taken = after - before;
    emit_.set(*lost_, (((before - (after - taken)) + (block - taken)) + Number(emit_, emit_.get(*lost_))).value());
  }
  for (const Candidate<Local>& partial : partials_) set(partial, identity(partial.value.type.lanes));
}

Value Accumulator::with_nans(Value extreme) const {
  const Local result = emit_.local(extreme);
  const Value nan = emit_.constant({dtype_, std::numeric_limits<double>::quiet_NaN()});
  for (const Local& nans : nans_) {
    const Value is_nan = Number(emit_, emit_.get(nans)).is_nan().value();
    if (result_lanes_ > 1) return emit_.apply(Op::Select, {is_nan, nan, extreme});
    emit_.if_any(is_nan, [&] { emit_.set(result, nan); });
  }
  return emit_.get(result);
}

Value Accumulator::result() {
  if (total_) {
    Number total(emit_, emit_.get(*total_));
    if (lost_) {
      const Number lost(emit_, emit_.get(*lost_));
      total = codegen::select(lost.is_nan(), total, total + lost);  // it is NaN once the total is infinite
    }
    return emit_.cast(fold({total.value()}, result_lanes_).value, dtype_);
  }
  const State state = fold(gather_partials(), result_lanes_);
  if (orders_floats()) return with_nans(state.value);
  if (!locates()) return state.value;
  const Value empty = emit_.apply(Op::Eq, {state.place, emit_.constant(nowhere())});
  return emit_.apply(Op::Select, {empty, emit_.constant({DType::Int64, 0}), state.place});
}

}  // namespace hagane::codegen
