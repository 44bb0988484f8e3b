#pragma once

#include <hagane/tensor.h>

#include "frontend/files/array.h"

namespace hagane::detail {

/// It needs an OpScope.
Tensor read_tensor(const InputFile& file, const StoredArray& array);

}  // namespace hagane::detail
