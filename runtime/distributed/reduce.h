#pragma once

#include <cstddef>
#include <span>

#include "ir/collective.h"

namespace hagane::runtime::distributed {

/// Combines `count` elements of each source in their order, into `result`, which may be one of them. 16-bit floats
/// accumulate in float32 and round once, integers wrap, NaN wins, and on bools a sum is `or` and a product `and`.
void reduce(ir::Collective::Reduction reduction, DType dtype, std::span<const std::byte* const> sources, int64_t count,
            std::byte* result);

}  // namespace hagane::runtime::distributed
