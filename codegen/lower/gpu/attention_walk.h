#pragma once

#include <functional>
#include <vector>

#include "codegen/lower/gpu/attention_schedule.h"
#include "codegen/lower/point.h"

namespace hagane::codegen::gpu {

/// Bands that a loop or a branch can change.
class BandVariables {
 public:
  explicit BandVariables(const Bands& initial);

  Bands get() const;
  void set(const Bands& bands) const;

 private:
  std::vector<std::vector<Variable>> variables_;
};

/// What all passes of attention share. A block owns some rows, queries or keys, of which each warp has its bands. The
/// rows of the other kind pass by in tiles, the next of which is copied while the warps work on this one.
class Walk {
 public:
  /// One tile's turn.
  struct Step {
    ir::Expr first;  // of its rows
    ir::Expr stage;  // which of two places in shared memory it has
  };
  using Body = std::function<void(const Step&)>;

  /// Starts to copy the owned rows.
  Walk(ir::loop::Builder& emit, const Attention& attention, const WalkSchedule& schedule);

  const ir::Expr& tasks() const { return tasks_; }
  const ir::Expr& batch() const { return batch_; }
  const ir::Expr& part() const { return part_; }
  const WarpProducts& products() const { return products_; }
  /// Which of the four threads that have the same rows this is.
  ir::Expr member() const { return mod(thread_, 4); }
  /// The first or second row that this thread has in a band.
  ir::Expr row(int band, int which) const;
  /// Stands at that row, if it exists.
  Point at_row(int band, int which) const;
  /// `point`, moved to those of `lanes` columns from `first` that exist.
  Point at_columns(const Point& point, int axis, const ir::Expr& first, int lanes) const;
  /// Zero where the point does not exist.
  Number read(Point point, int value) const;
  Number scale() const { return scale_; }

  /// Runs `body` for each tile that the warp has business with. `fetch` may start copies of its own for a later step.
  void run(const Body& body, const Body& fetch = {});

  SharedTile tile(const Step& step, int matrix) const { return passed_[matrix].stage(step.stage); }
  /// The owned rows of that matrix times the transpose of its counterpart.
  Bands dots(const Step& step, int matrix) const;
  /// Times the scale, plus the bias.
  Bands scores(const Step& step, Bands dots) const;
  /// Minus infinity where the query cannot see the key, or what passes by does not exist.
  Bands masked(const Step& step, const Bands& scores) const;

  /// Rounds and stores the results of `add_product`, whose columns are those of `axis`.
  void store(const ir::Store& store, int axis, const Bands& sums) const;

 private:
  bool owns_queries() const { return schedule_->pass != Pass::KeyGradients; }
  int owned_axis() const { return schedule_->owned[0].rows; }
  int passed_axis() const { return schedule_->passed[0].rows; }
  int warp_rows() const { return schedule_->bands * kBandRows; }
  ir::Expr warp_start() const { return floor_div(thread_, ir::loop::kWarpThreads) * warp_rows(); }
  ir::loop::Value exists(int axis, const ir::Expr& row) const;
  ir::loop::Value concerns_warp(const Step& step) const;
  ir::loop::Value has_edge(const Step& step) const;
  Number columns_before(const Step& step, int band, const std::function<ir::Expr(const ir::Expr&)>& limit) const;
  int asynchronous_lanes(const Attention::Matrix& matrix) const;
  void copy(const Attention::Matrix& matrix, const ir::Expr& first, const SharedTile& tile) const;
  void load_owned();

  ir::loop::Builder* emit_;
  const Attention* attention_;
  const WalkSchedule* schedule_;
  WarpProducts products_;
  ir::Expr thread_;
  ir::Expr tasks_;
  ir::Expr batch_;
  ir::Expr part_;
  ir::Expr first_;  // of the owned rows
  Point point_;
  Number scale_;
  std::vector<SharedTile> owned_;
  std::vector<SharedTile> passed_;
  std::vector<std::vector<ir::loop::Value>> fragments_;  // of the owned matrices, if they are in registers
};

}  // namespace hagane::codegen::gpu
