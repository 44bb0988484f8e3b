#pragma once

#include "ir/kernel.h"
#include "ir/loop.h"

namespace hagane::codegen {

/// Sorts each row in scratch by a bottom-up merge without branches. Runs are cut off at the number of elements that
/// are wanted, so the least k of n take O(n log k) steps.
ir::loop::Function lower_sort(const ir::Kernel& kernel);

}  // namespace hagane::codegen
