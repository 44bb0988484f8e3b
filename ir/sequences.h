#pragma once

#include <span>

#include "ir/array.h"
#include "ir/graph.h"

namespace hagane::ir {

/// The interpreter's definition of the scans and the sort. `result` already has its dtype and sizes.
void interpret_sequence(const Node& node, std::span<const Array* const> operands, Array& result);

}  // namespace hagane::ir
