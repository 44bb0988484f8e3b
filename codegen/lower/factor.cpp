#include "codegen/lower/factor.h"

#include "codegen/lower/number.h"

namespace hagane::codegen {
namespace {

using ir::Expr;
using ir::Instruction;
using ir::Op;
using ir::loop::Value;

DType narrow_dtype(const ir::Kernel& kernel, int position) {
  return kernel.body[under_widening(kernel, position)].dtype;
}

/// Of an i32: a widened integer, or the difference of two bytes, as a quantised value less its zero point is.
bool fits_int16(const ir::Kernel& kernel, int position) {
  const Instruction& value = kernel.body[position];
  const auto is_byte = [&](int operand) {
    const Instruction& term = kernel.body[operand];
    if (term.kind == Instruction::Kind::Constant) return std::abs(term.literal.integer()) <= 255;
    return element_size(narrow_dtype(kernel, operand)) == 1;
  };
  if (value.kind == Instruction::Kind::Apply && value.op == Op::Sub)
    return std::ranges::all_of(value.operands, is_byte);
  return element_size(narrow_dtype(kernel, position)) <= 2;
}

/// Zeros where `exist` is false. It may be null.
Value read_elements(ir::loop::Builder& emit, Point& point, int position, DType element, Value exist) {
  const Value narrow = emit.cast(point.vector(position), element);
  return exist ? emit.apply(Op::Select, {exist, narrow, emit.constant({element, 0})}) : narrow;
}

}  // namespace

int under_widening(const ir::Kernel& kernel, int position) {
  const Instruction& wide = kernel.body[position];
  if (wide.kind != Instruction::Kind::Apply || wide.op != Op::Cast) return position;
  const DType narrow = kernel.body[wide.operands[0]].dtype;
  const bool is_exact =
      element_size(narrow) < element_size(wide.dtype) && (is_floating_point(wide.dtype) || !is_floating_point(narrow));
  return is_exact ? under_widening(kernel, wide.operands[0]) : position;
}

std::optional<Grouping> choose_grouping(const ir::Kernel& kernel, const Target& target, Decider& decider) {
  const Instruction& dot = kernel.body[find_dot(kernel)];
  const std::array narrow = {narrow_dtype(kernel, dot.operands[0]), narrow_dtype(kernel, dot.operands[1])};
  const auto has = [&](DType dtype) { return std::ranges::count(narrow, dtype); };
  if (inner_axes(kernel) == 0) return std::nullopt;
  // On some CPUs the instruction for bfloat16 is no faster than two for float32, so a search may do without it.
  if (dot.dtype == DType::Float32 && target.multiplies_bfloat16 && has(DType::BFloat16) == 2)
    return decider.decide("bfloat16_pairs", 1, {0, 1}) != 0 ? std::optional(Grouping{narrow}) : std::nullopt;
  if (dot.dtype != DType::Int32) return std::nullopt;
  if (target.multiplies_bytes && has(DType::UInt8) == 1 && has(DType::Int8) == 1) return Grouping{narrow};
  if (target.multiplies_int16 && fits_int16(kernel, dot.operands[0]) && fits_int16(kernel, dot.operands[1]))
    return Grouping{{DType::Int16, DType::Int16}};
  return std::nullopt;
}

Value read_groups(ir::loop::Builder& emit, Point& point, int position, DType element) {
  return emit.bitcast(read_elements(emit, point, position, element, point.lanes().mask), DType::Int32);
}

Value add_groups(ir::loop::Builder& emit, const Grouping& grouping, Value a, Value b, Value sum) {
  const auto [left, right] = grouping.elements;
  return right == DType::UInt8 ? emit.add_products(right, b, a, sum) : emit.add_products(left, a, b, sum);
}

Point Factor::along(const Point& point, const AxisList& axes, const Expr& first, int count) const {
  const int group = schedule_.group;
  return point.at(axes, lanes_below(emit_, first * group, count * group, ir::element_count(extents(kernel_, axes))));
}

Value Factor::read(Point point) const {
  return schedule_.group == 1 ? point.vector(side_.value) : read_groups(emit_, point, side_.value, side_.element);
}

Value Factor::across(const Point& run, const Expr& step, const Lanes& lanes) const {
  const int group = schedule_.group;
  if (group == 1) return run.at(schedule_.steps, step).at(side_.axes, lanes).vector(side_.value);
  const Expr& extent = kernel_.axes[schedule_.steps[0]].extent;
  const int bits = 32 / group;
  Number words(emit_, emit_.constant({DType::Int32, 0}));
  for (int i = 0; i < group; ++i) {
    const Expr place = step * group + i;
    const bool exists = i == 0 || divide_exactly(extent, group);
    Point point = run.at(schedule_.steps, exists ? place : min(place, extent - 1)).at(side_.axes, lanes);
    const Value exist = exists ? Value() : emit_.apply(Op::Lt, {emit_.evaluate(place), emit_.evaluate(extent)});
    const Number narrow = Number(emit_, read_elements(emit_, point, side_.value, side_.element, exist))
                              .bitcast(bits == 8 ? DType::UInt8 : DType::Int16);
    words = words | (narrow.cast(DType::Int32) & ((1 << bits) - 1)) << (i * bits);
  }
  return words.value();
}

}  // namespace hagane::codegen
