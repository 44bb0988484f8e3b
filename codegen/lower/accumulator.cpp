#include "codegen/lower/accumulator.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "codegen/lower/factor.h"
#include "codegen/lower/number.h"

namespace hagane::codegen {
namespace {

using ir::Op;
using ir::loop::Local;
using ir::loop::Value;

bool is_dot(const ir::Instruction& reduction) { return reduction.kind == ir::Instruction::Kind::Dot; }

}  // namespace

Reducer reducer_of(ir::loop::Builder& emit, const ir::Kernel& kernel, int position) {
  const ir::Instruction& reduction = kernel.body[position];
  return {emit, is_dot(reduction) ? Op::Sum : reduction.op, kernel.body[reduction.operands[0]].dtype};
}

Accumulator::Accumulator(ir::loop::Builder& emit, const ir::Kernel& kernel, int position,
                         const std::vector<int>& widths, int result_lanes, bool blocked,
                         const std::optional<Grouping>& grouping)
    : emit_(emit),
      kernel_(kernel),
      reduction_(kernel.body[position]),
      grouping_(grouping),
      reducer_(reducer_of(emit, kernel, position)),
      result_lanes_(result_lanes) {
  const DType dtype = reducer_.dtype();
  const int group = grouping ? grouping->size() : 1;
  for (const int lanes : widths) partials_.push_back(reducer_.partial(reducer_.identity(lanes / group)));
  if (orders_floats()) {
    for (const int lanes : widths) nans_.push_back(emit.local(emit.constant({dtype, 0}, lanes)));
  }
  if (blocked && reducer_.op() == Op::Sum && is_floating_point(dtype))
    total_ = emit.local(emit.constant({DType::Float64, 0}, widths.back() / group));
  if (total_ && dtype == DType::Float64) lost_ = emit.local(emit.get(*total_));
}

// A GPU has an instruction for a maximum that keeps NaNs.
bool Accumulator::orders_floats() const {
  const bool orders = reducer_.op() == Op::Amax || reducer_.op() == Op::Amin;
  return orders && is_floating_point(reducer_.dtype()) && !emit_.on_gpu();
}

Accumulator::State Accumulator::combine(const State& next, const State& so_far) const {
  if (!orders_floats()) return reducer_.combine(next, so_far);
  const Value a = next.value;
  const Value b = so_far.value;
  const Value beats = reducer_.op() == Op::Amax ? emit_.apply(Op::Lt, {b, a}) : emit_.apply(Op::Lt, {a, b});
  return {emit_.apply(Op::Select, {beats, a, b})};
}

Accumulator::State Accumulator::fold(State state, int lanes) const {
  while (state.value.type.lanes > lanes) {
    std::vector<int> picks(state.value.type.lanes / 2);
    const auto half = [&](int first) {
      std::iota(picks.begin(), picks.end(), first);
      return reducer_.each(state, [&](Value whole) { return emit_.shuffle(whole, whole, picks); });
    };
    const State low = half(0);
    state = combine(half(static_cast<int>(picks.size())), low);
  }
  return state;
}

void Accumulator::add_in_groups(Point& point, Local sum) {
  const auto factor = [&](size_t i) {
    return read_groups(emit_, point, under_widening(kernel_, reduction_.operands[i]), grouping_->elements.at(i));
  };
  const Value first = factor(0);
  const Value last = factor(1);
  emit_.set_origin(reduction_.origin);
  emit_.set(sum, add_groups(emit_, *grouping_, first, last, emit_.get(sum)));
}

void Accumulator::add(Point& point) {
  const int lanes = point.lanes().count / (grouping_ ? grouping_->size() : 1);
  const auto& partial =
      *std::ranges::find(partials_, lanes, [](const Reducer::Partial& it) { return it.value.type.lanes; });
  if (grouping_) return add_in_groups(point, partial.value);
  const Value first = point.vector(reduction_.operands.front());
  const Value last = point.vector(reduction_.operands.back());
  emit_.set_origin(reduction_.origin);
  const State so_far = reducer_.get(partial);
  const Value place = reducer_.locates() ? emit_.splat(emit_.evaluate(point.locate(reduction_.index)), lanes) : Value();
  const State next =
      is_dot(reduction_) ? State{emit_.multiply_add(first, last, so_far.value)} : combine({first, place}, so_far);
  // Where each lane is a row of its own, an idle one harms nothing.
  const Value active = point.mask(result_lanes_ == 1 ? lanes : 1);
  reducer_.set(partial, reducer_.select(active, next, so_far));
  if (!orders_floats()) return;
  const Local nans = nans_[&partial - partials_.data()];
  Value is_nan = emit_.apply(Op::Ne, {first, first});
  if (active) is_nan = emit_.apply(Op::And, {is_nan, active});
  emit_.set(nans, emit_.apply(Op::Select, {is_nan, first, emit_.get(nans)}));
}

Accumulator::State Accumulator::gather_partials() const {
  State state = fold(reducer_.get(partials_.front()), partials_.back().value.type.lanes);
  return partials_.size() > 1 ? combine(reducer_.get(partials_.back()), state) : state;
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
  for (const Reducer::Partial& partial : partials_) reducer_.set(partial, reducer_.identity(partial.value.type.lanes));
}

Value Accumulator::with_nans(Value extreme) const {
  const Local result = emit_.local(extreme);
  const Value nan = emit_.constant({reducer_.dtype(), std::numeric_limits<double>::quiet_NaN()});
  for (const Local& nans : nans_) {
    const Value is_nan = Number(emit_, emit_.get(nans)).is_nan().value();
    if (result_lanes_ > 1) return emit_.apply(Op::Select, {is_nan, nan, extreme});
    emit_.if_any(is_nan, [&] { emit_.set(result, nan); });
  }
  return emit_.get(result);
}

Accumulator::State Accumulator::state() const {
  if (total_) {
    Number total(emit_, emit_.get(*total_));
    if (lost_) {
      const Number lost(emit_, emit_.get(*lost_));
      total = codegen::select(lost.is_nan(), total, total + lost);  // it is NaN once the total is infinite
    }
    return {emit_.cast(fold({total.value()}, result_lanes_).value, reducer_.dtype())};
  }
  const State state = fold(gather_partials(), result_lanes_);
  return orders_floats() ? State{with_nans(state.value)} : state;
}

}  // namespace hagane::codegen
