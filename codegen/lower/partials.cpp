#include "codegen/lower/partials.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "codegen/lower/number.h"

namespace hagane::codegen {

using ir::Op;
using ir::loop::Local;
using ir::loop::Value;

Partials::Partials(ir::loop::Builder& emit, const Reducer& reducer, const std::vector<int>& widths)
    : emit_(emit), reducer_(reducer) {
  for (const int lanes : widths) partials_.push_back(reducer_.partial(reducer_.identity(lanes)));
  if (!orders_floats()) return;
  for (const int lanes : widths) nans_.push_back(emit.local(emit.constant({reducer_.dtype(), 0}, lanes)));
}

size_t Partials::number_of(int lanes) const {
  const auto lanes_of = [](const Reducer::Partial& partial) { return partial.value.type.lanes; };
  return std::ranges::find(partials_, lanes, lanes_of) - partials_.begin();
}

// A GPU has an instruction for a maximum that keeps NaNs.
bool Partials::orders_floats() const {
  const bool orders = reducer_.op() == Op::Amax || reducer_.op() == Op::Amin;
  return orders && is_floating_point(reducer_.dtype()) && !emit_.on_gpu();
}

Partials::State Partials::combine(const State& next, const State& so_far) const {
  if (!orders_floats()) return reducer_.combine(next, so_far);
  const Value a = next.value;
  const Value b = so_far.value;
  const Value beats = reducer_.op() == Op::Amax ? emit_.apply(Op::Lt, {b, a}) : emit_.apply(Op::Lt, {a, b});
  return {emit_.apply(Op::Select, {beats, a, b})};
}

Partials::State Partials::fold(State state, int lanes) const {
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

void Partials::add(const State& terms, Value active) const {
  const size_t number = number_of(terms.value.type.lanes);
  const State so_far = reducer_.get(partials_[number]);
  reducer_.set(partials_[number], reducer_.select(active, combine(terms, so_far), so_far));
  if (!orders_floats()) return;
  Value is_nan = emit_.apply(Op::Ne, {terms.value, terms.value});
  if (active) is_nan = emit_.apply(Op::And, {is_nan, active});
  emit_.set(nans_[number], emit_.apply(Op::Select, {is_nan, terms.value, emit_.get(nans_[number])}));
}

void Partials::clear() const {
  for (const Reducer::Partial& partial : partials_) reducer_.set(partial, reducer_.identity(partial.value.type.lanes));
}

Partials::State Partials::gathered() const {
  State state = fold(reducer_.get(partials_.front()), partials_.back().value.type.lanes);
  return partials_.size() > 1 ? combine(reducer_.get(partials_.back()), state) : state;
}

Value Partials::with_nans(Value extreme, int lanes) const {
  const Local result = emit_.local(extreme);
  const Value nan = emit_.constant({reducer_.dtype(), std::numeric_limits<double>::quiet_NaN()});
  for (const Local& nans : nans_) {
    const Value is_nan = Number(emit_, emit_.get(nans)).is_nan().value();
    if (lanes > 1) return emit_.apply(Op::Select, {is_nan, nan, extreme});
    emit_.if_any(is_nan, [&] { emit_.set(result, nan); });
  }
  return emit_.get(result);
}

Partials::State Partials::result(int lanes) const {
  const State state = fold(gathered(), lanes);
  return orders_floats() ? State{with_nans(state.value, lanes)} : state;
}

}  // namespace hagane::codegen
