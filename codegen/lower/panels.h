#pragma once

#include "codegen/lower/point.h"

namespace hagane::codegen {

/// A stretch of the rows, the columns or the depth of a contraction.
struct Stretch {
  ir::Expr start;
  ir::Expr length;
};

/// Tiles of one side of a contraction, copied into scratch in the order in which the micro-kernel reads them. The
/// side's prologue is computed on the way.
class Panels {
 public:
  Panels(ir::loop::Builder& emit, const ir::Kernel& kernel, const TileSchedule& schedule, const Side& side,
         int64_t capacity);

  /// Panel i gets tile `tiles.start + i`. What lies past the end of the side is filled with anything.
  void pack(const Point& batch, const Stretch& tiles, const Stretch& depth);

  /// From element `within` of the tile, `k` steps into the packed depth.
  ir::loop::Value load(const ir::Expr& panel, const ir::Expr& k, int within, int lanes);

 private:
  ir::Expr place(const ir::Expr& panel, const ir::Expr& k, const ir::Expr& within) const;
  void pack_along_tile(const Point& batch, const Stretch& tiles, const Stretch& depth);
  void pack_along_depth(const Point& batch, const Stretch& tiles, const Stretch& depth);

  ir::loop::Builder& emit_;
  const TileSchedule& schedule_;
  const Side& side_;
  ir::Expr extent_;
  ir::Expr depth_;
  int vectors_;  // in one step of a panel
  ir::loop::Memory memory_;
};

}  // namespace hagane::codegen
