// The interpreter's definition of calls, and of the accesses of block kernels.
#pragma once

#include <span>

#include "ir/array.h"
#include "ir/graph.h"

namespace hagane::ir {

/// Every result of the callee of a `call` or an `invoke`. An external function gets host memory, whatever its kind.
std::vector<Array> interpret_call(const Node& node, std::span<const Array* const> operands,
                                  std::span<const int64_t> symbols);

/// A `load` or a `store`.
Array interpret_access(const Node& node, std::span<const Array* const> operands);

}  // namespace hagane::ir
