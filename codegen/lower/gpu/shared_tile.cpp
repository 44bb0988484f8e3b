#include "codegen/lower/gpu/shared_tile.h"

#include <numeric>
#include <utility>

namespace hagane::codegen::gpu {
namespace {

using ir::Expr;
using ir::Op;
using ir::loop::kWarpThreads;
using ir::loop::Value;

/// So many pieces cover the banks once. A matrix of `load_matrices` has as many rows.
constexpr int kBankPieces = 8;

}  // namespace

Value concatenate(ir::loop::Builder& emit, std::span<const Value> parts) {
  if (parts.size() == 1) return parts[0];
  const Value low = concatenate(emit, parts.first(parts.size() / 2));
  std::vector<int> picks(2 * low.type.lanes);
  std::iota(picks.begin(), picks.end(), 0);
  return emit.shuffle(low, concatenate(emit, parts.last(parts.size() / 2)), picks);
}

SharedTile::SharedTile(ir::loop::Builder& emit, DType dtype, int rows, int columns, int stages)
    : SharedTile(emit, dtype, rows, columns, emit.scratch(dtype, stages * rows * columns), 0) {}

SharedTile::SharedTile(ir::loop::Builder& emit, DType dtype, int rows, int columns, ir::loop::Memory memory, Expr start)
    : emit_(&emit),
      dtype_(dtype),
      rows_(rows),
      columns_(columns),
      memory_(memory),
      start_(std::move(start)),
      thread_(emit.thread()) {
  ir::ensure(columns % piece() == 0, "the rows of a shared tile are not whole pieces");
}

SharedTile SharedTile::stage(const Expr& number) const {
  SharedTile later = *this;
  later.start_ += number * (rows_ * columns_ * element_size(dtype_) / element_size(memory_.dtype));
  return later;
}

SharedTile SharedTile::unswizzled() const {
  SharedTile plain = *this;
  plain.swizzled_ = false;
  return plain;
}

// Only the low bits of a piece's number change, so that the rest of an unrolled access stays a constant offset.
Expr SharedTile::place(const Expr& row, const Expr& column) const {
  const int group = swizzled_ ? std::gcd(columns_ / piece(), kBankPieces) : 1;
  const Expr number = floor_div(column, piece());
  const Value key = emit_->evaluate(floor_div(mod(row, kBankPieces), kBankPieces / group));
  const Expr moved =
      group == 1 ? 0 : emit_->variable(emit_->apply(Op::Xor, {emit_->evaluate(mod(number, group)), key}), group);
  const Expr element = row * columns_ + (floor_div(number, group) * group + moved) * piece() + mod(column, piece());
  return start_ + floor_div(element * element_size(dtype_), element_size(memory_.dtype));
}

void SharedTile::deal(int lanes, const Run& body) const {
  const int64_t threads = thread_.range().high + 1;
  const int per_row = columns_ / lanes;
  const int runs = rows_ * per_row;
  for (int64_t first = 0; first < runs; first += threads) {
    const Expr run = first + thread_;
    const Value exists =
        first + threads <= runs ? Value{} : emit_->apply(Op::Lt, {emit_->evaluate(run), emit_->evaluate(runs)});
    body(floor_div(run, per_row), mod(run, per_row) * lanes, exists);
  }
}

Value SharedTile::load(const Expr& row, const Expr& column, int lanes) const {
  const int held = lanes * element_size(dtype_) / element_size(memory_.dtype);
  return emit_->bitcast(emit_->load(memory_, place(row, column), held), dtype_);
}

void SharedTile::store(const Expr& row, const Expr& column, Value value, Value mask) const {
  emit_->store(memory_, place(row, column), emit_->bitcast(value, memory_.dtype), mask);
}

void SharedTile::copy_async(const Expr& row, const Expr& column, ir::loop::Memory buffer, const Expr& index, int lanes,
                            Value mask) const {
  emit_->copy_async(memory_, place(row, column), buffer, index, lanes, mask);
}

/// The four quarters of 16 places by two pieces of depth, one in each lane.
Value SharedTile::quarters(Depth depth, const Expr& first, const Expr& step, bool depth_first) const {
  const Expr lane = mod(thread_, kWarpThreads);
  const auto corner = [&](const Expr& quarter) {
    const Expr low = mod(quarter, 2);
    const Expr high = floor_div(quarter, 2);
    return std::pair(first + (depth_first ? high : low) * kBankPieces, step + (depth_first ? low : high) * piece());
  };
  if (depth == Depth::AlongRows || element_size(dtype_) == 2) {
    const auto [across, deep] = corner(floor_div(lane, kBankPieces));
    const Expr line = mod(lane, kBankPieces);
    return depth == Depth::AlongRows ? emit_->load_matrices(memory_, place(across + line, deep), 4, false)
                                     : emit_->load_matrices(memory_, place(deep + line, across), 4, true);
  }
  // Only 16-bit elements can be transposed on the way.
  const auto word = [&](int quarter) {
    const auto [across, deep] = corner(quarter);
    return emit_->bitcast(load(deep + mod(lane, piece()), across + floor_div(lane, piece()), 1), DType::Int32);
  };
  return concatenate(*emit_, std::array{word(0), word(1), word(2), word(3)});
}

Value SharedTile::left_fragment(Depth depth, const Expr& first, const Expr& step) const {
  return quarters(depth, first, step, false);
}

std::array<Value, 2> SharedTile::right_fragments(Depth depth, const Expr& first, const Expr& step) const {
  const Value both = quarters(depth, first, step, true);
  return {emit_->shuffle(both, both, {0, 1}), emit_->shuffle(both, both, {2, 3})};
}

}  // namespace hagane::codegen::gpu
