#include "codegen/lower/point.h"

#include <algorithm>

#include "codegen/lower/pointwise.h"
#include "codegen/lower/stages.h"
#include "ir/position.h"

namespace hagane::codegen {

using ir::Expr;
using ir::Instruction;
using ir::Op;
using ir::loop::Value;

Point::Point(ir::loop::Builder& emit, const ir::Kernel& kernel)
    : emit_(&emit), kernel_(&kernel), axes_(kernel.axes.size()), values_(kernel.body.size()) {}

Point Point::at(const AxisList& axes, const Expr& flat) const {
  Point moved = *this;
  const ir::Position position = ir::unflatten(flat, extents(*kernel_, axes));
  for (size_t i = 0; i < axes.size(); ++i) {
    moved.axes_[axes[i]] = position[i];
    moved.placed_ |= ir::axis_bit(axes[i]);
  }
  return moved;
}

Point Point::at(const AxisList& axes, const Lanes& lanes) const {
  if (lanes.count == 1) return at(axes, lanes.first);
  const Expr lane = emit_->variable(emit_->ramp(DType::Int64, lanes.count), lanes.count);
  Point moved = at(axes, lanes.first + lane);
  moved.lanes_ = lanes;
  moved.lane_ = lane;
  return moved;
}

Point Point::only_if(Value condition) const {
  Point guarded = *this;
  if (condition) guarded.condition_ = condition_ ? emit_->apply(Op::And, {condition_, condition}) : condition;
  return guarded;
}

Value Point::mask(int lanes) const {
  if (lanes == 1 || !lanes_.mask) return condition_;
  return condition_ ? emit_->apply(Op::And, {lanes_.mask, condition_}) : lanes_.mask;
}

Value Point::value(int position) {
  if (!values_[position]) values_[position] = compute(position);
  return values_[position];
}

void Point::hoist(const ir::Dependence& dependence, const std::vector<int>& needed, int stage) {
  std::vector<bool> wanted(kernel_->body.size());
  for (const int position : needed) wanted[position] = true;
  for (int position = static_cast<int>(wanted.size()) - 1; position >= 0; --position) {
    if (!wanted[position]) continue;
    if ((dependence.axes(position) & ~placed_) == 0 && dependence.stage(position) <= stage) {
      value(position);
    } else {
      for (const int input : inputs_of(kernel_->body[position])) wanted[input] = true;
    }
  }
}

Expr Point::locate(const Expr& index) {
  return substitute(index, [&](const ir::Atom& leaf) -> std::optional<Expr> {
    if (leaf.kind != ir::Atom::Kind::Variable) return std::nullopt;
    if (leaf.id >= ir::Kernel::kMaxAxes) return emit_->variable(value(leaf.id - ir::Kernel::kMaxAxes), leaf.left);
    ir::ensure((placed_ & ir::axis_bit(leaf.id)) != 0, "an index is needed outside the loop over its axis");
    return axes_[leaf.id];
  });
}

Point::Address Point::address(const Expr& index) {
  const Expr located = locate(index);
  if (lanes_.count == 1) return {located, 1};
  const auto is_vector = [&](int check) { return value(check).type.lanes > 1; };
  if (std::ranges::any_of(ir::checks_in(index), is_vector)) return {located, emit_->evaluate(located).type.lanes};
  const auto stride = stride_of(located, lane_.as_atom()->id);
  if (stride == Expr(0)) return {located, 1};
  return {stride == Expr(1) ? located - lane_ : located, lanes_.count};
}

Value Point::load(int buffer, const Address& address) {
  return emit_->load(emit_->buffer(buffer), address.index, address.lanes, mask(address.lanes));
}

void Point::store(const ir::Store& store) {
  const Address place = address(store.index);
  Value stored = value(store.value);
  // No two points store to one place, so if all the lanes would, only the first is active.
  if (place.lanes < stored.type.lanes) stored = emit_->shuffle(stored, stored, {0});
  if (store.combiner)
    stored = lower_pointwise(*emit_, *store.combiner, stored.type.dtype, {load(store.buffer, place), stored});
  emit_->store(emit_->buffer(store.buffer), place.index, emit_->splat(stored, place.lanes), mask(place.lanes));
}

void Point::prefetch(int buffer, const Expr& index) { emit_->prefetch(emit_->buffer(buffer), address(index).index); }

Value Point::compute(int position) {
  const Instruction& instruction = kernel_->body[position];
  std::vector<Value> operands(instruction.operands.size());
  std::ranges::transform(instruction.operands, operands.begin(), [&](int operand) { return value(operand); });
  if (!instruction.origin.file.empty()) emit_->set_origin(instruction.origin);
  switch (instruction.kind) {
    case Instruction::Kind::Constant: return emit_->constant(instruction.literal);
    case Instruction::Kind::Index: return emit_->evaluate(locate(instruction.index));
    case Instruction::Kind::Load: return load(instruction.buffer, address(instruction.index));
    case Instruction::Kind::Check: return check(position);
    case Instruction::Kind::Apply:
      if (instruction.fallible) {
        const Value zero = emit_->constant({DType::Int64, 0});
        fail_if(emit_->apply(Op::Eq, {operands[1], emit_->constant({instruction.dtype, 0})}), position, zero, zero);
      }
      return lower_pointwise(*emit_, instruction.op, instruction.dtype, operands);
    default: ir::internal_error("a reduction is needed before its stage");
  }
}

Value Point::check(int position) {
  const Instruction& instruction = kernel_->body[position];
  const Value given = value(instruction.operands[0]);
  const Value extent = emit_->evaluate(instruction.index);
  Value index = given;
  if (instruction.wrap) {
    const Value negative = emit_->apply(Op::Lt, {given, emit_->constant({DType::Int64, 0})});
    index = emit_->apply(Op::Select, {negative, emit_->apply(Op::Add, {given, extent}), given});
  }
  fail_if(emit_->apply_unsigned(Op::Le, extent, index), position, given, extent);
  return index;
}

void Point::fail_if(Value failed, int position, Value value, Value bound) {
  if (const Value active = mask(failed.type.lanes)) failed = emit_->apply(Op::And, {failed, active});
  emit_->fail_if(failed, position + 1, value, bound);
}

}  // namespace hagane::codegen
