#pragma once

#include <vector>

#include "codegen/lower/vector_loop.h"
#include "ir/kernel.h"

namespace hagane::codegen {

/// A place in a kernel's domain, at which it emits the values of the body as they are asked for, each once. A loop
/// nest copies its Point on the way into each loop, so what was emitted outside is reused inside.
class Point {
 public:
  Point(ir::loop::Builder& emit, const ir::Kernel& kernel);

  /// A copy that stands at `flat` in the row-major order of `axes`.
  Point at(const AxisList& axes, const ir::Expr& flat) const;
  /// A copy that stands at several places at once. Only one list of axes can be vectorised.
  Point at(const AxisList& axes, const Lanes& lanes) const;

  /// A copy that touches no memory, and fails no check, unless the scalar `condition` holds. It may be null.
  Point only_if(ir::loop::Value condition) const;

  /// Null if the point always exists.
  ir::loop::Value condition() const { return condition_; }
  const Lanes& lanes() const { return lanes_; }

  /// A scalar if it is the same in all lanes.
  ir::loop::Value value(int position);
  ir::loop::Value vector(int position) { return emit_->splat(value(position), lanes_.count); }
  /// Emits those of the values behind `needed` that will not change in the loops to come, in that stage of a row.
  void hoist(const ir::Dependence& dependence, const std::vector<int>& needed, int stage);
  /// Supplies a value from elsewhere, as that of a reduction must be.
  void define(int position, ir::loop::Value value) { values_[position] = value; }

  /// An index or an extent of the kernel's, in terms of the loops.
  ir::Expr locate(const ir::Expr& index);

  /// Where the lanes of an index lie, as the Builder's accesses take it.
  struct Address {
    ir::Expr index;
    int lanes;
  };

  Address address(const ir::Expr& index);
  /// What an access of so many lanes is to be masked with. It may be null.
  ir::loop::Value mask(int lanes) const;

  void store(const ir::Store& store);
  /// Asks for the cache line of the first lane.
  void prefetch(int buffer, const ir::Expr& index);

 private:
  ir::loop::Value load(int buffer, const Address& address);
  ir::loop::Value compute(int position);
  ir::loop::Value check(int position);
  void fail_if(ir::loop::Value failed, int position, ir::loop::Value value, ir::loop::Value bound);

  ir::loop::Builder* emit_;
  const ir::Kernel* kernel_;
  std::vector<ir::Expr> axes_;
  ir::AxisSet placed_ = 0;
  ir::loop::Value condition_;
  Lanes lanes_;
  ir::Expr lane_;  // the variable that counts the lanes
  std::vector<ir::loop::Value> values_;
};

}  // namespace hagane::codegen
