#pragma once

#include "codegen/lower/schedule.h"
#include "ir/loop_builder.h"

namespace hagane::codegen {

/// Transposes as many vectors as each has lanes, which is a power of two.
void transpose(ir::loop::Builder& emit, std::vector<ir::loop::Value>& square);

/// Lowers a map that reads along one axis and writes along another, so that both take whole cache lines.
ir::loop::Function lower_squares(const ir::Kernel& kernel, const SquareSchedule& schedule);

}  // namespace hagane::codegen
