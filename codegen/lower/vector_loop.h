#pragma once

#include <functional>
#include <optional>

#include "codegen/lower/schedule.h"
#include "ir/loop_builder.h"

namespace hagane::codegen {

/// Consecutive positions along an axis, one in each lane. At least the first is active.
struct Lanes {
  ir::Expr first;
  int count = 1;
  ir::loop::Value mask = {};  // none if all are
};

/// Those of the `count` positions from `first` that are below `extent`.
Lanes lanes_below(ir::loop::Builder& emit, const ir::Expr& first, int count, const ir::Expr& extent);

/// Part number `index` of an axis that is cut after every `steps` full widths.
struct Chunk {
  ir::Expr index;
  ir::Expr steps;
};

/// Covers [0, extent), or one chunk of it, at the full width, and then what is left with single, masked vectors.
void vector_loop(ir::loop::Builder& emit, const ir::Expr& extent, Width width, const std::optional<Chunk>& chunk,
                 const std::function<void(const Lanes&)>& body);

}  // namespace hagane::codegen
