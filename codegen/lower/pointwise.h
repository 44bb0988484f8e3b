#pragma once

#include <vector>

#include "ir/loop_builder.h"

namespace hagane::codegen {

/// Any pointwise primitive on any dtype that it allows, exactly as the op table defines it, out of machine operations.
/// `dtype` is the result's. Nothing traps: dividing an integer by zero gives some value, and checking is the caller's
/// job.
ir::loop::Value lower_pointwise(ir::loop::Builder& emit, ir::Op op, DType dtype,
                                const std::vector<ir::loop::Value>& operands);

}  // namespace hagane::codegen
