#pragma once

#include <vector>

#include "codegen/lower/partials.h"
#include "codegen/lower/point.h"

namespace hagane::codegen {

/// That of the Reduce or Dot at `position`.
Reducer reducer_of(ir::loop::Builder& emit, const ir::Kernel& kernel, int position);

/// The running state of one Reduce or Dot over one row, or over as many rows as there are lanes.
class Accumulator {
 public:
  /// It will be given vectors of each of `widths`, and ends with `result_lanes`: all of them, or one. A `blocked` sum
  /// has a float64 total beside its partial sums, so that its error does not grow with its length.
  Accumulator(ir::loop::Builder& emit, const ir::Kernel& kernel, int position, const std::vector<int>& widths,
              int result_lanes, bool blocked, const std::optional<Grouping>& grouping = {});

  bool is_blocked() const { return total_.has_value(); }

  void add(Point& point);
  void end_block();
  /// Of all that was added.
  Reducer::State state() const;
  ir::loop::Value result() const { return reducer_.result(state()); }

 private:
  using State = Reducer::State;

  void add_in_groups(Point& point, ir::loop::Local sum);

  ir::loop::Builder& emit_;
  const ir::Kernel& kernel_;
  const ir::Instruction& reduction_;
  std::optional<Grouping> grouping_;  // with one, a partial has a lane for each group
  Reducer reducer_;
  int result_lanes_;
  Partials partials_;
  std::optional<ir::loop::Local> total_;
  std::optional<ir::loop::Local> lost_;  // to the total's rounding, where the terms are float64 too
};

}  // namespace hagane::codegen
