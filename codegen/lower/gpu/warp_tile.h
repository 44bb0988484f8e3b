#pragma once

#include <memory>

#include "codegen/lower/gpu/shared_tile.h"
#include "codegen/lower/gpu/tile_schedule.h"

namespace hagane::codegen::gpu {

/// The sums that one warp keeps in registers, on tensor cores or on the ordinary multipliers.
class WarpTile {
 public:
  /// One factor as the warp sees it.
  struct Side {
    SharedTile::Depth depth;
    ir::Expr first;  // within the block's tile
    int size;
  };

  /// With sums of zero.
  static std::unique_ptr<WarpTile> start(ir::loop::Builder& emit, const Tiling& tiling, DType factors, Side rows,
                                         Side columns);
  virtual ~WarpTile() = default;

  /// Adds the products of one slice of the depth, from `step`.
  virtual void multiply(const SharedTile& left, const SharedTile& right, const ir::Expr& step) = 0;
  virtual void store(const SharedTile& results) = 0;
};

}  // namespace hagane::codegen::gpu
