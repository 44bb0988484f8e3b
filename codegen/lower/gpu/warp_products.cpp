#include "codegen/lower/gpu/warp_products.h"

#include <limits>

namespace hagane::codegen::gpu {

using ir::Expr;
using ir::loop::kWarpThreads;
using ir::loop::Value;
using Depth = SharedTile::Depth;

Number along_rows(Number rows) { return {rows.emit(), rows.emit().shuffle(rows.value(), {}, {0, 0, 1, 1})}; }

WarpProducts::WarpProducts(ir::loop::Builder& emit, DType factors, bool tf32)
    : emit_(&emit),
      factors_(factors),
      splits_(factors == DType::Float32 && !tf32),
      thread_(mod(emit.thread(), kWarpThreads)),
      zero_(emit.constant({DType::Float32, 0}, 4)) {}

Bands WarpProducts::zeros(int bands, int columns) const {
  Bands all(bands, Band(columns / kFragmentColumns, {*emit_, zero_}));
  return all;
}

WarpProducts::Parts WarpProducts::factor(Value fragment) const {
  constexpr int32_t kTf32Bits = ~0x1fff;
  if (factors_ != DType::Float32) return {fragment};
  const Number whole = Number(*emit_, fragment).bitcast(DType::Float32);
  if (!splits_) return {emit_->bitcast(emit_->call("to_tf32", {whole.value()}), DType::Int32)};
  const Number large = whole.bits() & kTf32Bits;
  return {large.value(), (whole - large.bitcast(DType::Float32)).bits().value()};
}

// The 16-bit sums already lie where a left factor has them. The order of a depth is free, so for float32 a thread's two
// neighbouring columns stand for the two steps that it should have, and `factors_down` reads the rows to match.
WarpProducts::Parts WarpProducts::factor_of(const Band& band, int step) const {
  const Value first = band[step / kFragmentColumns].value();
  if (factors_ == DType::Float32) return factor(emit_->bitcast(emit_->shuffle(first, {}, {0, 2, 1, 3}), DType::Int32));
  const Value both = emit_->shuffle(first, band[step / kFragmentColumns + 1].value(), {0, 1, 2, 3, 4, 5, 6, 7});
  return {emit_->bitcast(emit_->cast(both, factors_), DType::Int32)};
}

// Of float32, one fragment takes the even columns and one the odd, which halves the loads.
std::array<WarpProducts::Parts, 2> WarpProducts::factors_down(const SharedTile& tile, int column, int step) const {
  if (factors_ != DType::Float32) {
    const auto [first, second] = tile.right_fragments(Depth::DownColumns, column, step);
    return {Parts{first}, Parts{second}};
  }
  const auto pair = [&](int row) {
    return emit_->bitcast(tile.load(step + mod(thread_, 4) * 2 + row, column + floor_div(thread_, 4) * 2, 2),
                          DType::Int32);
  };
  const Value upper = pair(0);
  const Value lower = pair(1);
  return {factor(emit_->shuffle(upper, lower, {0, 2})), factor(emit_->shuffle(upper, lower, {1, 3}))};
}

void WarpProducts::accumulate(Parts& sum, const Parts& left, const Parts& right) const {
  if (splits_) sum.small = emit_->multiply_matrices(factors_, left.small, right.large, sum.small ? sum.small : zero_);
  sum.large = emit_->multiply_matrices(factors_, left.large, right.large, sum.large ? sum.large : zero_);
  if (splits_) sum.small = emit_->multiply_matrices(factors_, left.large, right.small, sum.small);
}

// What is left of an infinity is NaN, which must not spoil the large sum. fmaxf drops it.
Number WarpProducts::total(const Parts& sum) const {
  const Number large(*emit_, sum.large);
  if (!splits_) return large;
  const Number lowest = large.like(std::numeric_limits<float>::lowest());
  return large + Number(*emit_, emit_->call("fmaxf", {sum.small, lowest.value()}));
}

Bands WarpProducts::times_transpose(int bands, const Left& left, const SharedTile& right) const {
  std::vector sums(bands, std::vector<Parts>(right.rows() / kFragmentColumns));
  for (int step = 0; step < right.columns(); step += fragment_depth(factors_)) {
    std::vector<Parts> lefts(bands);
    for (int band = 0; band < bands; ++band) lefts[band] = factor(left(band, step));
    for (int first = 0; first < right.rows() / kFragmentColumns; first += 2) {
      const auto rights = right.right_fragments(Depth::AlongRows, first * kFragmentColumns, step);
      for (int band = 0; band < bands; ++band) {
        for (const int i : {0, 1}) accumulate(sums[band][first + i], lefts[band], factor(rights[i]));
      }
    }
  }
  Bands products(bands);
  for (int band = 0; band < bands; ++band) {
    for (const Parts& sum : sums[band]) products[band].push_back(total(sum));
  }
  return products;
}

// Tensor cores round their sums towards zero. So with float32 they only sum over this tile, and an addition does the
// rest.
Bands WarpProducts::add_product(Bands sums, const Bands& left, const SharedTile& right) const {
  const auto add_block = [&](int first, int first_step, int steps) {
    std::vector<std::array<Parts, 2>> partial(sums.size());
    for (size_t band = 0; band < sums.size() && !splits_; ++band)
      partial[band] = {Parts{sums[band][first].value()}, Parts{sums[band][first + 1].value()}};
    for (int step = first_step; step < first_step + steps; step += fragment_depth(factors_)) {
      const std::array<Parts, 2> rights = factors_down(right, first * kFragmentColumns, step);
      for (size_t band = 0; band < sums.size(); ++band) {
        for (const int i : {0, 1}) accumulate(partial[band][i], factor_of(left[band], step), rights[i]);
      }
    }
    for (size_t band = 0; band < sums.size(); ++band) {
      for (const int i : {0, 1})
        sums[band][first + i] = splits_ ? sums[band][first + i] + total(partial[band][i]) : total(partial[band][i]);
    }
  };
  const int steps = splits_ ? right.rows() : fragment_depth(factors_);
  for (int step = 0; step < right.rows(); step += steps) {
    for (int first = 0; first < right.columns() / kFragmentColumns; first += 2) add_block(first, step, steps);
  }
  return sums;
}

void WarpProducts::for_each_run(const Band& sums, const Run& visit) const {
  const int together = factors_ == DType::Float32 ? 2 : 1;
  for (int first = 0; first < std::ssize(sums); first += together) {
    for (const int row : {0, 1}) {
      const int lane = 2 * row;
      const std::vector picks =
          together == 1 ? std::vector{lane, lane + 1} : std::vector{lane, lane + 4, lane + 1, lane + 5};
      const Value run = emit_->shuffle(sums[first].value(), sums[first + together - 1].value(), picks);
      visit(row, first * kFragmentColumns + mod(thread_, 4) * run.type.lanes, {*emit_, run});
    }
  }
}

}  // namespace hagane::codegen::gpu
