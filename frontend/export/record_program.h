#pragma once

#include <hagane/tensor.h>

#include "frontend/core/node.h"
#include "frontend/export/static_program.h"

namespace hagane::detail {

/// The values of the symbols for these inputs, which are checked against the program's types and constraints. While
/// tracing they may be symbolic, and the checks add guards. It needs an OpScope, as does the rest.
ir::Shape bind_sizes(const StaticProgram& program, const std::vector<Tensor>& inputs);

/// Copies of the program's weights.
std::vector<Value> weights_on(Device device, const StaticProgram& program);

/// Records the program op by op, so that it can be traced, differentiated or run on a GPU. It has no state.
std::vector<Tensor> record_program(const StaticProgram& program, const std::vector<Tensor>& inputs,
                                   const ir::Shape& sizes, const std::vector<Value>& weights);

}  // namespace hagane::detail
