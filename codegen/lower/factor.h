#pragma once

#include "codegen/lower/point.h"

namespace hagane::codegen {

/// The value that the one at `position` merely widens, or else itself.
int under_widening(const ir::Kernel& kernel, int position);

/// How the target multiplies the operands of the Dot in groups, if both are narrow enough for that.
std::optional<Grouping> choose_grouping(const ir::Kernel& kernel, const Target& target, Decider& decider);

/// The lanes of a value as `element`s, in words of 32 bits. Idle lanes give zeros.
ir::loop::Value read_groups(ir::loop::Builder& emit, Point& point, int position, DType element);

/// Adds to each lane of `sum` the products of the groups in that lane of `a` and `b`.
ir::loop::Value add_groups(ir::loop::Builder& emit, const Grouping& grouping, ir::loop::Value a, ir::loop::Value b,
                           ir::loop::Value sum);

/// Reads one side of a contraction as the micro-kernel multiplies it: one value for each step. If steps are groups,
/// that is an i32 with the group's elements, and with zeros for those past the end of a run.
class Factor {
 public:
  Factor(ir::loop::Builder& emit, const ir::Kernel& kernel, const TileSchedule& schedule, const Side& side)
      : emit_(emit), kernel_(kernel), schedule_(schedule), side_(side) {}

  DType dtype() const { return schedule_.group > 1 ? DType::Int32 : kernel_.body[side_.value].dtype; }

  /// A copy of `point` that stands at `count` steps along `axes`, from `first` on. `read` gives them as lanes.
  Point along(const Point& point, const AxisList& axes, const ir::Expr& first, int count) const;
  ir::loop::Value read(Point point) const;

  /// One step of a run, with lanes along the side.
  ir::loop::Value across(const Point& run, const ir::Expr& step, const Lanes& lanes) const;

 private:
  ir::loop::Builder& emit_;
  const ir::Kernel& kernel_;
  const TileSchedule& schedule_;
  const Side& side_;
};

}  // namespace hagane::codegen
