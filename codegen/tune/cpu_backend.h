#pragma once

#include "codegen/compile_kernels.h"
#include "codegen/tune/backend.h"

namespace hagane::codegen {

std::unique_ptr<Backend> cpu_backend(const Workload& workload);

}  // namespace hagane::codegen
