#include "frontend/core/addressing.h"

#include "frontend/core/symbols.h"

namespace hagane::detail {
namespace {

using ir::Expr;
using ir::Op;
namespace attr = ir::attr;

Variable strided(const Variable& x, const ir::Shape& sizes, const ir::Shape& strides, const Expr& offset) {
  return apply(Op::Strided, {x}, {attr::kOffset(offset), attr::kShape(sizes), attr::kStrides(strides)});
}

DType integer_of_size(int bytes) {
  return bytes == 1 ? DType::UInt8 : bytes == 2 ? DType::Int16 : bytes == 4 ? DType::Int32 : DType::Int64;
}

Value convert(const Value& x, DType dtype) {
  return x.type().dtype == dtype ? x : make_node(Op::Cast, {x}, {attr::kDType(dtype)});
}

/// Between dtypes of one size. A bool's byte is 0 or 1.
Value same_bits(const Value& x, DType dtype) {
  if (x.type().dtype == dtype || x.type().dtype == DType::Bool || dtype == DType::Bool) return convert(x, dtype);
  return make_node(Op::Bitcast, {x}, {attr::kDType(dtype)});
}

/// For [words, parts]: where in its little-endian word each part of `bits` bits starts.
Value part_shifts(const ir::Shape& shape, int bits) {
  const Value part = make_node(Op::Iota, {}, {attr::kAxis(1), attr::kShape(shape)});
  return make_node(Op::Mul, {part, make_constant(ir::Literal(DType::Int64, bits), shape)});
}

}  // namespace

Variable reshape(const Variable& x, const ir::Shape& shape) {
  const ir::Shape sizes = simplified_shape(shape);
  if (x.type().shape == sizes) return x;
  if (ir::element_count(x.type().shape) != ir::element_count(sizes)) {
    return strided(x, sizes, ir::row_major_strides(sizes), 0);
  }
  return apply(Op::Reshape, {x}, {attr::kShape(sizes)});
}

Variable permute(const Variable& x, const ir::Axes& order) {
  return std::ranges::is_sorted(order) ? x : apply(Op::Permute, {x}, {attr::kAxes(order)});
}

Variable broadcast(const Variable& x, const ir::Shape& shape) {
  const ir::Shape sizes = simplified_shape(shape);
  ir::Shape source = x.type().shape;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (source[axis] != 1) source[axis] = proves_equal(source[axis], sizes[axis]) ? sizes[axis] : 1;
  }
  const Variable renamed = crop(x, source);
  return source == sizes ? renamed : apply(Op::Broadcast, {renamed}, {attr::kShape(sizes)});
}

Variable crop(Variable x, const ir::Shape& shape) {
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    const Expr size = simplified_size(shape[axis]);
    if (x.type().shape[axis] == size) continue;
    x = apply(Op::Slice, {x}, {attr::kAxis(axis), attr::kSize(size), attr::kStart(0), attr::kStep(1)});
  }
  return x;
}

bool covers(const Layout& layout, const Expr& count) {
  return proves_equal(layout.offset, 0) && proves_equal(ir::element_count(layout.sizes), count) &&
         dense_order(layout).has_value();
}

Variable load(const Variable& memory, const Layout& layout) {
  const Layout distinct = without_repeats(layout);
  if (!covers(distinct, ir::element_count(memory.type().shape))) {
    return broadcast(strided(memory, distinct.sizes, distinct.strides, distinct.offset), layout.sizes);
  }
  const ir::Axes order = *dense_order(distinct);
  return broadcast(permute(reshape(memory, permuted(distinct.sizes, order)), ir::inverse_permutation(order)),
                   layout.sizes);
}

Variable store(const Variable& memory, const Layout& layout, const Variable& patch) {
  // What is overwritten gets a gradient of zero, so its history stays on the tape unless the patch has one.
  if (covers(layout, ir::element_count(memory.type().shape)) && (patch.edge || !memory.edge)) {
    return reshape(permute(patch, *dense_order(layout)), memory.type().shape);
  }
  return apply(Op::Overwrite, {memory, patch}, {attr::kOffset(layout.offset), attr::kStrides(layout.strides)});
}

Value reinterpret(const Value& memory, DType dtype) {
  const int from = element_size(memory.type().dtype);
  const int to = element_size(dtype);
  if (from == to) return same_bits(memory, dtype);

  const Expr count = ir::element_count(memory.type().shape);
  const Variable integers = {convert(same_bits(memory, integer_of_size(from)), DType::Int64)};
  if (to < from) {
    const ir::Shape parts = {count, from / to};
    const Value words = broadcast(reshape(integers, {count, 1}), parts).value;
    const Value shifted = make_node(Op::Shr, {words, part_shifts(parts, 8 * to)});
    return same_bits(convert(shifted, integer_of_size(to)), dtype);
  }
  const ir::Shape parts = {ir::floor_div(count, to / from), to / from};
  const Value mask = make_constant(ir::Literal(DType::Int64, (int64_t{1} << (8 * from)) - 1), parts);
  const Value pieces = make_node(Op::And, {reshape(integers, parts).value, mask});
  const Value shifted = make_node(Op::Shl, {pieces, part_shifts(parts, 8 * from)});
  return same_bits(convert(make_node(Op::Sum, {shifted}, {attr::kAxes({1})}), integer_of_size(to)), dtype);
}

}  // namespace hagane::detail
