#pragma once

#include "codegen/lower/gpu/product.h"
#include "codegen/lower/gpu/shared_tile.h"
#include "codegen/lower/point.h"

namespace hagane::codegen::gpu {

/// Brings one factor into shared memory a step at a time, laid out as it lies in memory. Past the end of the depth
/// there are zeros, and past the edge of the result there are repeats, whose products nobody stores.
class Feed {
 public:
  /// The tile starts at `first` along the factor's axes.
  Feed(ir::loop::Builder& emit, const ir::Kernel& kernel, const Product& product, const Factor& factor, ir::Expr first);

  /// Starts to fill `tile` with the depth from `start`, or with zeros unless the point's condition holds.
  void begin(const Point& batch, const SharedTile& tile, const ir::Expr& start);
  /// Computes and stores what goes through registers. What is emitted since `begin` hides the wait for its loads.
  void end(const SharedTile& tile);

 private:
  struct Run {
    ir::Expr row;
    ir::Expr column;
    ir::loop::Value exists;
    Point point;
  };

  Point locate(const Point& batch, const ir::Expr& across, const ir::Expr& deep) const;

  ir::loop::Builder& emit_;
  const ir::Kernel& kernel_;
  const Product& product_;
  const Factor& factor_;
  ir::Expr first_;
  std::vector<Run> pending_;
};

}  // namespace hagane::codegen::gpu
