#pragma once

#include "ir/kernel.h"

namespace hagane::passes {

/// The same kernel over the fewest axes along which its indices are plain strides. An axis that an index divides is
/// split, axes that every index runs through together are joined, and values that nothing needs are dropped.
ir::Kernel normalize_axes(ir::Kernel kernel);

}  // namespace hagane::passes
