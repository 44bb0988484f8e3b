#pragma once

#include <vector>

#include "codegen/lower/point.h"

namespace hagane::codegen {

/// The running state of one Reduce or Dot over one row, or over as many rows as there are lanes.
class Accumulator {
 public:
  /// It will be given vectors of each of `widths`, and ends with `result_lanes`: all of them, or one. A `blocked` sum
  /// has a float64 total beside its partial sums, so that its error does not grow with its length.
  Accumulator(ir::loop::Builder& emit, const ir::Kernel& kernel, int position, const std::vector<int>& widths,
              int result_lanes, bool blocked);

  bool is_blocked() const { return total_.has_value(); }

  void add(Point& point);
  void end_block();
  ir::loop::Value result();

 private:
  /// `place` is the position of `value`, for argmax and argmin.
  template <class T>
  struct Candidate {
    T value;
    T place = {};
  };
  using State = Candidate<ir::loop::Value>;

  bool locates() const { return op_ == ir::Op::Argmax || op_ == ir::Op::Argmin; }
  /// Then NaNs are noted apart, which leaves one quick instruction in the chain of comparisons.
  bool orders_floats() const { return (op_ == ir::Op::Amax || op_ == ir::Op::Amin) && is_floating_point(dtype_); }
  ir::loop::Value with_nans(ir::loop::Value extreme) const;
  State identity(int lanes) const;
  State get(const Candidate<ir::loop::Local>& partial) const;
  void set(const Candidate<ir::loop::Local>& partial, const State& state) const;
  State select(ir::loop::Value condition, const State& a, const State& b) const;
  State combine(const State& next, const State& so_far) const;
  State fold(State state, int lanes) const;
  State gather_partials() const;

  ir::loop::Builder& emit_;
  const ir::Instruction& reduction_;
  ir::Op op_;
  DType dtype_;  // of what is reduced
  int result_lanes_;
  std::vector<Candidate<ir::loop::Local>> partials_;  // widest first
  std::vector<ir::loop::Local> nans_;                 // for each partial, NaN in the lanes that have seen one
  std::optional<ir::loop::Local> total_;
  std::optional<ir::loop::Local> lost_;  // to the total's rounding, where the terms are float64 too
};

}  // namespace hagane::codegen
