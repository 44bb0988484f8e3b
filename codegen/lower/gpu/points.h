#pragma once

#include <span>

#include "codegen/lower/gpu/lowering.h"
#include "codegen/lower/gpu/schedule.h"
#include "codegen/lower/point.h"

/// Where the threads of a GPU stand in a kernel's domain. Those beyond it do not branch, but have their accesses
/// masked: they still take part in shuffles and barriers, and the loads of several points can be under way together.
namespace hagane::codegen::gpu {

/// Whether a < b. Like any condition here, it is null if it always holds.
ir::loop::Value below(ir::loop::Builder& emit, const ir::Expr& a, const ir::Expr& b);
ir::loop::Value both(ir::loop::Builder& emit, ir::loop::Value a, ir::loop::Value b);

/// Some of a kernel's axes in row-major order, as items of `lanes` points each, which divides the last extent.
class Items {
 public:
  Items(const ir::Kernel& kernel, AxisList axes, int lanes);

  const ir::Expr& count() const { return count_; }
  /// `from`, moved to an item, which need not exist.
  Point at(ir::loop::Builder& emit, const Point& from, const ir::Expr& item) const;

 private:
  AxisList axes_;
  int lanes_;
  ir::Expr along_last_;
  ir::Expr count_;
};

/// Computes the `needed` values at each of the points, with the loads of them all first. Reductions must be defined.
void compute_together(const ir::Kernel& kernel, std::span<Point> points, const std::vector<int>& needed);

/// Adds a function that computes the `needed` values, and then runs `finish`, at each point of the schedule's axes.
void for_each_point(const ir::Kernel& kernel, const MapSchedule& schedule, const std::vector<int>& needed,
                    const std::function<void(ir::loop::Builder&, Point&)>& finish, Lowering& lowering);

}  // namespace hagane::codegen::gpu
