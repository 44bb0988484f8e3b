#pragma once

#include <vector>

#include "codegen/lower/reducer.h"

namespace hagane::codegen {

/// The partial results of one reduction: a vector for each of the widths that its terms come in.
class Partials {
 public:
  using State = Reducer::State;

  /// The widest comes first.
  Partials(ir::loop::Builder& emit, const Reducer& reducer, const std::vector<int>& widths);

  const Reducer::Partial& of_width(int lanes) const { return partials_[number_of(lanes)]; }

  /// `active` may be null.
  void add(const State& terms, ir::loop::Value active) const;
  void clear() const;

  /// All of them, at the narrowest width.
  State gathered() const;
  State fold(State state, int lanes) const;
  /// Of all that was added: as one lane, or lane by lane if there is one width.
  State result(int lanes) const;

 private:
  size_t number_of(int lanes) const;
  /// Then NaNs are noted apart, which leaves one quick instruction in the chain of comparisons.
  bool orders_floats() const;
  State combine(const State& next, const State& so_far) const;
  ir::loop::Value with_nans(ir::loop::Value extreme, int lanes) const;

  ir::loop::Builder& emit_;
  Reducer reducer_;
  std::vector<Reducer::Partial> partials_;
  std::vector<ir::loop::Local> nans_;  // for each partial, NaN in the lanes that have seen one
};

}  // namespace hagane::codegen
