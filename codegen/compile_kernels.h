#pragma once

#include <memory>
#include <span>
#include <vector>

#include "codegen/kernel_cache.h"
#include "passes/pass_log.h"
#include "passes/plan.h"

namespace hagane::codegen {

struct CompiledKernels {
  std::vector<std::shared_ptr<const KernelCode>> code;  // for each launch
  int new_kernels = 0;
};

/// Finds or makes the code for each launch. Kernels are hashed before anything is lowered, so a model's repeated
/// layers compile once; the new ones compile in parallel. A log that records bypasses the cache, to see every listing.
CompiledKernels compile_kernels(const passes::Plan& plan, const Target& target, std::span<const int64_t> hints,
                                const passes::PassLog& log);

}  // namespace hagane::codegen
