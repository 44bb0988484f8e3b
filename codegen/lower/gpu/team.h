#pragma once

#include <span>

#include "codegen/lower/reducer.h"

namespace hagane::codegen::gpu {

/// How the threads of a block divide into teams that each have a row. All counts are powers of two.
struct Teams {
  int threads = 256;
  int size = 1;
  bool neighbours = false;  // whether those of a team are consecutive threads, or one from each group of `count()`

  int count() const { return threads / size; }
};

/// One thread's view of its team.
class Team {
 public:
  /// A reduction, with this thread's share of it.
  struct Share {
    Reducer reducer;
    Reducer::State state;
  };

  Team(ir::loop::Builder& emit, const Teams& teams);

  /// Which of the block's teams it is, and which of its threads this is.
  const ir::Expr& number() const { return number_; }
  const ir::Expr& member() const { return member_; }
  int size() const { return teams_.size; }
  /// Null if the team is just this thread.
  ir::loop::Value leads() const;

  /// Gives every member the whole of each reduction. All threads of the block must come here, and only once.
  void combine(std::span<Share> shares) const;

 private:
  Reducer::State within_warp(const Reducer& reducer, Reducer::State state, int members) const;

  ir::loop::Builder* emit_;
  Teams teams_;
  int spacing_;  // from one member to the next
  int in_warp_;  // members in each warp that has any
  ir::Expr thread_;
  ir::Expr number_;
  ir::Expr member_;
};

/// States in memory, as an array of values and one of places.
struct StateArray {
  ir::loop::Memory values;
  ir::loop::Memory places = {};

  static StateArray in_scratch(ir::loop::Builder& emit, const Reducer& reducer, const ir::Expr& count);

  Reducer::State load(ir::loop::Builder& emit, const ir::Expr& index, int lanes, ir::loop::Value mask = {}) const;
  void store(ir::loop::Builder& emit, const ir::Expr& index, const Reducer::State& state,
             ir::loop::Value mask = {}) const;
};

}  // namespace hagane::codegen::gpu
