#include "codegen/lower/panels.h"

#include <bit>

#include "codegen/lower/squares.h"

namespace hagane::codegen {

using ir::Expr;
using ir::loop::Value;

AxisList interleaved_depth(const TileSchedule& schedule) {
  AxisList axes = schedule.steps;
  axes.insert(axes.end(), schedule.runs.begin(), schedule.runs.end());
  return axes;
}

// A transposition or a straight copy may write a vector's worth of steps past the last.
Panels::Panels(ir::loop::Builder& emit, const ir::Kernel& kernel, const TileSchedule& schedule, const Side& side,
               int64_t capacity)
    : emit_(emit),
      kernel_(kernel),
      schedule_(schedule),
      side_(side),
      factor_(emit, kernel, schedule, side),
      extent_(ir::element_count(extents(kernel, side.axes))),
      vectors_((side.tile + schedule.lanes - 1) / schedule.lanes),
      memory_(emit.scratch(factor_.dtype(), place(capacity, schedule.lanes, 0))) {}

Expr Panels::place(const Expr& panel, const Expr& slot, const Expr& within) const {
  // The spare slots keep the panels, or the rows, from all starting in the same cache set.
  const int64_t slots = schedule_.run_block * schedule_.step_block;
  const int lanes = schedule_.lanes;
  if (side_.packing == Side::Packing::Straight)
    return (panel * side_.tile + within) * ((slots + lanes - 1) / lanes | 1) * lanes + slot;
  return (panel * (slots + 1) + slot) * vectors_ * lanes + within;
}

Value Panels::load(const Expr& panel, const Expr& run, const Expr& step, int within, int lanes) {
  return emit_.load(memory_, place(panel, slot(run, step), within), lanes);
}

void Panels::pack(const Point& batch, const Stretch& tiles, const Depth& depth) {
  const auto each_run = [&](const std::function<void(const Point&, const Expr&)>& body) {
    emit_.loop(depth.runs.length,
               [&](const Expr& run) { body(batch.at(schedule_.runs, depth.runs.start + run), run); });
  };
  if (side_.packing == Side::Packing::AlongTile) {
    each_run([&](const Point& point, const Expr& run) {
      emit_.loop(depth.steps.length,
                 [&](const Expr& step) { copy_step(point, depth.steps.start + step, tiles, slot(run, step)); });
    });
    return;
  }
  emit_.loop(tiles.length, [&](const Expr& panel) {
    if (side_.packing == Side::Packing::Straight) return copy_rows(batch, tiles.start + panel, panel, depth);
    if (side_.packing == Side::Packing::AlongRuns) {
      each_run([&](const Point& point, const Expr& run) {
        transpose_stretch(point, tiles.start + panel, panel, schedule_.steps, depth.steps,
                          [&](const Expr& step) { return slot(run, step); });
      });
      return;
    }
    const int64_t runs = schedule_.run_block;
    const Stretch flat = {depth.steps.start * runs, depth.steps.length * runs};
    const bool whole = divide_exactly(kernel_.axes[schedule_.steps[0]].extent * runs, schedule_.lanes).has_value();
    transpose_stretch(batch, tiles.start + panel, panel, interleaved_depth(schedule_), flat, [&](const Expr& i) {
      const Expr within = whole ? i : min(i, flat.length - 1);
      return slot(mod(within, runs), floor_div(within, runs));
    });
  });
}

void Panels::copy_step(const Point& run, const Expr& step, const Stretch& tiles, const Expr& slot) {
  const int lanes = schedule_.lanes;
  const int span = vectors_ * lanes;
  const bool has_edge = span != side_.tile || !divide_exactly(extent_, span);
  const Expr whole =
      has_edge ? max(min(floor_div(extent_ - span, side_.tile) + 1 - tiles.start, tiles.length), 0) : tiles.length;
  const auto first = [&](const Expr& panel, const Expr& vector) {
    return (tiles.start + panel) * side_.tile + vector * lanes;
  };
  const auto copy = [&](const Expr& panel, const Expr& vector, const Lanes& read) {
    emit_.store(memory_, place(panel, slot, vector * lanes), factor_.across(run, step, read));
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
            emit_.store(memory_, place(whole + edge, slot, vector * lanes), emit_.constant({memory_.dtype, 0}, lanes));
          });
    });
  });
}

// The last vector of a run may reach into the slots of the next, which is copied after it.
void Panels::copy_rows(const Point& batch, const Expr& tile, const Expr& panel, const Depth& depth) {
  const int lanes = std::min(schedule_.lanes, static_cast<int>(std::bit_ceil<uint64_t>(schedule_.step_block)));
  const bool has_edge = !divide_exactly(extent_, side_.tile);
  emit_.loop(side_.tile, [&](const Expr& row) {
    const Expr index = tile * side_.tile + row;
    const Point point = batch.at(side_.axes, has_edge ? min(index, extent_ - 1) : index);
    emit_.loop(depth.runs.length, [&](const Expr& run) {
      emit_.loop(ceil_div(depth.steps.length, lanes), [&](const Expr& vector) {
        const Point slice = factor_.along(point.at(schedule_.runs, depth.runs.start + run), schedule_.steps,
                                          depth.steps.start + vector * lanes, lanes);
        emit_.store(memory_, place(panel, slot(run, vector * lanes), row), factor_.read(slice));
      });
    });
  });
}

// A square is stored from its end, so that idle lanes may share the slot of the last one that is not.
void Panels::transpose_stretch(const Point& batch, const Expr& tile, const Expr& panel, const AxisList& axes,
                               const Stretch& stretch, const Slots& slots) {
  const int lanes = schedule_.lanes;
  const bool has_edge = !divide_exactly(extent_, side_.tile);
  emit_.loop(vectors_, [&](const Expr& vector) {
    emit_.loop(ceil_div(stretch.length, lanes), [&](const Expr& step) {
      const Point slice = factor_.along(batch, axes, stretch.start + step * lanes, lanes);
      std::vector<Value> square;
      for (int row = 0; row < lanes; ++row) {
        const Expr index = tile * side_.tile + min(vector * lanes + row, side_.tile - 1);
        square.push_back(row < side_.tile
                             ? factor_.read(slice.at(side_.axes, has_edge ? min(index, extent_ - 1) : index))
                             : square.back());
      }
      transpose(emit_, square);
      for (int k = lanes - 1; k >= 0; --k)
        emit_.store(memory_, place(panel, slots(step * lanes + k), vector * lanes), square[k]);
    });
  });
}

}  // namespace hagane::codegen
