#pragma once

#include "codegen/lower/schedule.h"
#include "ir/loop.h"

namespace hagane::codegen {

/// Lowers a contraction to blocks around a micro-kernel. The epilogue runs on each strip of tiles while it is in L1.
ir::loop::Function lower_tiles(const ir::Kernel& kernel, const TileSchedule& schedule);

}  // namespace hagane::codegen
