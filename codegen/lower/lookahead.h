#pragma once

#include "codegen/lower/panels.h"

namespace hagane::codegen {

/// Asks for the columns of a contraction's next pass, a few cache lines at a time, while this pass multiplies. Their
/// way from memory then takes no time of its own.
class Lookahead {
 public:
  /// How many steps of a tile are to lie between two calls of `advance`.
  static constexpr int kInterval = 16;

  /// `tiles` and `depth` are those of the next pass.
  Lookahead(ir::loop::Builder& emit, const ir::Kernel& kernel, const TileSchedule& schedule, Point batch, Stretch tiles,
            Depth depth);

  void advance() const;

 private:
  void ask_for(const ir::Expr& segment) const;

  ir::loop::Builder& emit_;
  const ir::Kernel& kernel_;
  const TileSchedule& schedule_;
  Point batch_;
  Stretch tiles_;
  Depth depth_;
  const ir::Instruction& load_;
  int64_t line_;     // in elements
  int64_t segment_;  // elements that are asked for together,
  int64_t steps_;    // at each of so many steps
  ir::Shape grid_;   // of a full block's segments, in the order of their addresses
  ir::loop::Local asked_;
};

}  // namespace hagane::codegen
