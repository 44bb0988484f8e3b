#include "codegen/lower/accumulator.h"

#include "codegen/lower/factor.h"
#include "codegen/lower/number.h"

namespace hagane::codegen {
namespace {

using ir::Op;
using ir::loop::Local;
using ir::loop::Value;

bool is_dot(const ir::Instruction& reduction) { return reduction.kind == ir::Instruction::Kind::Dot; }

std::vector<int> in_groups(std::vector<int> widths, const std::optional<Grouping>& grouping) {
  for (int& lanes : widths) lanes /= grouping ? grouping->size() : 1;
  return widths;
}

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
      result_lanes_(result_lanes),
      partials_(emit, reducer_, in_groups(widths, grouping)) {
  const DType dtype = reducer_.dtype();
  if (blocked && reducer_.op() == Op::Sum && is_floating_point(dtype))
    total_ = emit.local(emit.constant({DType::Float64, 0}, in_groups(widths, grouping).back()));
  if (total_ && dtype == DType::Float64) lost_ = emit.local(emit.get(*total_));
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
  const Reducer::Partial& partial = partials_.of_width(lanes);
  if (grouping_) return add_in_groups(point, partial.value);
  const Value first = point.vector(reduction_.operands.front());
  const Value last = point.vector(reduction_.operands.back());
  emit_.set_origin(reduction_.origin);
  const Value place = reducer_.locates() ? emit_.splat(emit_.evaluate(point.locate(reduction_.index)), lanes) : Value();
  // Where each lane is a row of its own, an idle one harms nothing.
  const Value active = point.mask(result_lanes_ == 1 ? lanes : 1);
  if (!is_dot(reduction_)) return partials_.add({first, place}, active);
  const State so_far = reducer_.get(partial);
  reducer_.set(partial, reducer_.select(active, {emit_.multiply_add(first, last, so_far.value)}, so_far));
}

void Accumulator::end_block() {
  if (!total_) return;
  const Number before(emit_, emit_.get(*total_));
  const Number block = Number(emit_, partials_.gathered().value).cast(DType::Float64);
  const Number after = before + block;
  emit_.set(*total_, after.value());
  if (lost_) {  // Knuth's two-sum
    const Number taken = after - before;
    emit_.set(*lost_, (((before - (after - taken)) + (block - taken)) + Number(emit_, emit_.get(*lost_))).value());
  }
  partials_.clear();
}

Accumulator::State Accumulator::state() const {
  if (total_) {
    Number total(emit_, emit_.get(*total_));
    if (lost_) {
      const Number lost(emit_, emit_.get(*lost_));
      total = codegen::select(lost.is_nan(), total, total + lost);  // it is NaN once the total is infinite
    }
    return {emit_.cast(partials_.fold({total.value()}, result_lanes_).value, reducer_.dtype())};
  }
  return partials_.result(result_lanes_);
}

}  // namespace hagane::codegen
