#include "codegen/lower/panels.h"

namespace hagane::codegen {
namespace {

using ir::Expr;
using ir::loop::Value;

/// Transposes a square of vectors by swapping ever larger blocks across the diagonal.
void transpose(ir::loop::Builder& emit, std::vector<Value>& square) {
  const auto size = static_cast<int>(square.size());
  for (int block = 1; block < size; block *= 2) {
    std::vector<int> upper(size);
    std::vector<int> lower(size);
    for (int lane = 0; lane < size; ++lane) {
      upper[lane] = (lane & block) == 0 ? lane : size + lane - block;
      lower[lane] = upper[lane] + block;
    }
    for (int row = 0; row < size; ++row) {
      if ((row & block) != 0) continue;
      const Value a = square[row];
      const Value b = square[row + block];
      square[row] = emit.shuffle(a, b, upper);
      square[row + block] = emit.shuffle(a, b, lower);
    }
  }
}

}  // namespace

Panels::Panels(ir::loop::Builder& emit, const ir::Kernel& kernel, const TileSchedule& schedule, const Side& side,
               int64_t capacity)
    : emit_(emit),
      schedule_(schedule),
      side_(side),
      extent_(ir::element_count(extents(kernel, side.axes))),
      depth_(ir::element_count(extents(kernel, schedule.depth))),
      vectors_((side.tile + schedule.lanes - 1) / schedule.lanes),
      memory_(emit.scratch(kernel.body[side.value].dtype, place(capacity, 0, 0))) {}

Expr Panels::place(const Expr& panel, const Expr& k, const Expr& within) const {
  // The spare step keeps the panels from all starting in the same cache set.
  return (panel * (schedule_.depth_block + 1) + k) * vectors_ * schedule_.lanes + within;
}

Value Panels::load(const Expr& panel, const Expr& k, int within, int lanes) {
  return emit_.load(memory_, place(panel, k, within), lanes);
}

void Panels::pack(const Point& batch, const Stretch& tiles, const Stretch& depth) {
  if (side_.packing == Side::Packing::AlongDepth) {
    pack_along_depth(batch, tiles, depth);
  } else {
    pack_along_tile(batch, tiles, depth);
  }
}

void Panels::pack_along_tile(const Point& batch, const Stretch& tiles, const Stretch& depth) {
  const int lanes = schedule_.lanes;
  const int span = vectors_ * lanes;
  const bool has_edge = span != side_.tile || !divide_exactly(extent_, span);
  const Expr whole =
      has_edge ? max(min(floor_div(extent_ - span, side_.tile) + 1 - tiles.start, tiles.length), 0) : tiles.length;
  emit_.loop(depth.length, [&](const Expr& k) {
    const Point slice = batch.at(schedule_.depth, depth.start + k);
    const auto first = [&](const Expr& panel, const Expr& vector) {
      return (tiles.start + panel) * side_.tile + vector * lanes;
    };
    const auto copy = [&](const Expr& panel, const Expr& vector, const Lanes& read) {
      emit_.store(memory_, place(panel, k, vector * lanes), slice.at(side_.axes, read).vector(side_.value));
    };
    emit_.loop(whole, [&](const Expr& panel) {
      for (int vector = 0; vector < vectors_; ++vector) copy(panel, vector, {first(panel, vector), lanes});
    });
    emit_.loop(tiles.length - whole, [&](const Expr& edge) {
      emit_.loop(vectors_, [&](const Expr& vector) {
        const Expr start = first(whole + edge, vector);
        emit_.if_less(
            start, extent_, [&] { copy(whole + edge, vector, lanes_below(emit_, start, lanes, extent_)); },
            [&] {
              emit_.store(memory_, place(whole + edge, k, vector * lanes), emit_.constant({memory_.dtype, 0}, lanes));
            });
      });
    });
  });
}

void Panels::pack_along_depth(const Point& batch, const Stretch& tiles, const Stretch& depth) {
  const int lanes = schedule_.lanes;
  const bool has_edge = !divide_exactly(extent_, side_.tile);
  emit_.loop(tiles.length, [&](const Expr& panel) {
    emit_.loop(vectors_, [&](const Expr& vector) {
      emit_.loop(ceil_div(depth.length, lanes), [&](const Expr& step) {
        const Point slice = batch.at(schedule_.depth, lanes_below(emit_, depth.start + step * lanes, lanes, depth_));
        std::vector<Value> square;
        for (int row = 0; row < lanes; ++row) {
          const Expr index = (tiles.start + panel) * side_.tile + min(vector * lanes + row, side_.tile - 1);
          square.push_back(row < side_.tile
                               ? slice.at(side_.axes, has_edge ? min(index, extent_ - 1) : index).vector(side_.value)
                               : square.back());
        }
        transpose(emit_, square);
        for (int k = 0; k < lanes; ++k) emit_.store(memory_, place(panel, step * lanes + k, vector * lanes), square[k]);
      });
    });
  });
}

}  // namespace hagane::codegen
