#pragma once

#include "codegen/lower/target.h"
#include "frontend/export/static_program.h"
#include "passes/pass_log.h"

namespace hagane::detail {

/// Does once, on this CPU, all the work that depends on the weights alone. The result has the same arguments, outputs
/// and state, and its other weights are folded and packed for `cpu`, or without one for a GPU. The kernels that this
/// takes are added to `to_take`, if there is one.
StaticProgram freeze_weights(StaticProgram program, const std::optional<codegen::Target>& cpu,
                             const passes::PassLog& log, codegen::Carried* to_take = nullptr);

}  // namespace hagane::detail
