#pragma once

#include "ir/loop_builder.h"

namespace hagane::codegen {

/// The algebra of one reduction. Partial results may be combined in any order.
class Reducer {
 public:
  /// `place` is the position of `value`, for argmax and argmin. Among equal values the least place wins.
  struct State {
    ir::loop::Value value;
    ir::loop::Value place = {};
  };

  /// A State that a loop can change.
  struct Partial {
    ir::loop::Local value;
    ir::loop::Local place = {};
  };

  /// `dtype` is that of what is reduced.
  Reducer(ir::loop::Builder& emit, ir::Op op, DType dtype) : emit_(&emit), op_(op), dtype_(dtype) {}

  ir::Op op() const { return op_; }
  DType dtype() const { return dtype_; }
  bool locates() const { return op_ == ir::Op::Argmax || op_ == ir::Op::Argmin; }

  State identity(int lanes) const;
  State combine(const State& next, const State& so_far) const;
  /// `a` where the condition holds or is null, and else `b`.
  State select(ir::loop::Value condition, const State& a, const State& b) const;
  ir::loop::Value result(const State& state) const;

  /// Applies `change` to the value, and to the place if there is one.
  State each(const State& state, const std::function<ir::loop::Value(ir::loop::Value)>& change) const;

  Partial partial(const State& initial) const;
  State get(const Partial& partial) const;
  void set(const Partial& partial, const State& state) const;

 private:
  ir::loop::Builder* emit_;
  ir::Op op_;
  DType dtype_;
};

}  // namespace hagane::codegen
