#pragma once

#include "codegen/lower/gpu/lowering.h"
#include "codegen/lower/gpu/schedule.h"

namespace hagane::codegen::gpu {

/// Lowers a Map, a Reduction, or a Contraction as a plain sum of products.
void lower_sweep(const ir::Kernel& kernel, Lowering& lowering);

/// With a thread for each row, this takes a Scan and a Scatter too.
void lower_rows(const ir::Kernel& kernel, const RowSchedule& schedule, Lowering& lowering);

}  // namespace hagane::codegen::gpu
