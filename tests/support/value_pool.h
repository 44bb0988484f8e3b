#pragma once

#include "ir/term.h"
#include "tests/support/dice.h"
#include "tests/support/random_graph.h"

namespace hagane::testing {

/// A random graph under construction. It hands out operands, preferring values that are already in the graph so that
/// these get several users, and keeps every value small enough to interpret.
class ValuePool {
 public:
  ValuePool(Dice& dice, bool allow_large);
  ValuePool(const ValuePool&) = delete;

  DType dtype();
  DType float_dtype();
  ir::Expr size();
  ir::Shape shape();
  /// The least and the greatest value of `size` over the runs.
  ir::Range range(const ir::Expr& size) const;
  bool fits(const ir::Shape& shape, int64_t factor = 1) const;

  /// Any value, most likely a recent one.
  ir::Term pick();
  ir::Term pick_input();
  /// Some value of this type: one from the pool, made to fit if need be, or a new input.
  ir::Term like(const ir::TensorType& type);
  ir::Term new_input(const ir::TensorType& type);

  /// Takes a value into the pool unless it is null or too large.
  void offer(const ir::Term& value);

  /// Chooses updates and outputs, so that every value in the pool matters.
  RandomGraph finish() &&;

 private:
  ir::Term adapt(const ir::Term& value, const ir::Shape& shape);
  void choose_updates();

  Dice& dice_;
  bool large_;
  DType favourite_;
  ir::Graph graph_;
  std::vector<ir::Sizes> runs_;
  ir::Shape sizes_;  // a few that keep coming up, so that shapes agree
  ir::Terms values_;
};

}  // namespace hagane::testing
