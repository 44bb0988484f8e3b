#pragma once

#include "codegen/lower/factor.h"

namespace hagane::codegen {

/// A stretch of the rows, the columns or the depth of a contraction.
struct Stretch {
  ir::Expr start;
  ir::Expr length;
};

/// The part of the depth that one pass takes.
struct Depth {
  Stretch runs;
  Stretch steps;
};

/// Tiles of one side of a contraction, copied into scratch in the order in which the micro-kernel reads them. The
/// side's prologue is computed on the way.
class Panels {
 public:
  Panels(ir::loop::Builder& emit, const ir::Kernel& kernel, const TileSchedule& schedule, const Side& side,
         int64_t capacity);

  /// Panel i gets tile `tiles.start + i`. What lies past the end of the side is filled with anything.
  void pack(const Point& batch, const Stretch& tiles, const Depth& depth);

  /// From element `within` of the tile. The run and the step count from those that were packed first.
  ir::loop::Value load(const ir::Expr& panel, const ir::Expr& run, const ir::Expr& step, int within, int lanes);

 private:
  /// Where the depth's position number i of a stretch goes in a panel.
  using Slots = std::function<ir::Expr(const ir::Expr& i)>;

  ir::Expr slot(const ir::Expr& run, const ir::Expr& step) const { return run * schedule_.step_block + step; }
  ir::Expr place(const ir::Expr& panel, const ir::Expr& slot, const ir::Expr& within) const;
  void copy_step(const Point& run, const ir::Expr& step, const Stretch& tiles, const ir::Expr& slot);
  void copy_rows(const Point& batch, const ir::Expr& tile, const ir::Expr& panel, const Depth& depth);
  void transpose_stretch(const Point& batch, const ir::Expr& tile, const ir::Expr& panel, const AxisList& axes,
                         const Stretch& stretch, const Slots& slots);

  ir::loop::Builder& emit_;
  const ir::Kernel& kernel_;
  const TileSchedule& schedule_;
  const Side& side_;
  Factor factor_;
  ir::Expr extent_;
  int vectors_;  // in one step of a panel
  ir::loop::Memory memory_;
};

/// The axes of the depth in the order in which they lie in a side that is packed AcrossRuns.
AxisList interleaved_depth(const TileSchedule& schedule);

}  // namespace hagane::codegen
