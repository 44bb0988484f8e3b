#pragma once

#include "codegen/cuda/compile.h"
#include "codegen/tune/backend.h"

namespace hagane::codegen {

/// It waits for the device, and then works on a stream and in memory of its own, which it gives back to the driver.
std::unique_ptr<Backend> gpu_backend(const cuda::Workload& workload, int device);

}  // namespace hagane::codegen
