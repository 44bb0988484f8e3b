#pragma once

#include <memory>
#include <span>
#include <vector>

#include "codegen/distinct_kernels.h"
#include "codegen/kernel_cache.h"
#include "codegen/lower/choices.h"
#include "passes/pass_log.h"
#include "passes/plan.h"

namespace hagane::codegen {

/// What all the kernels of one program are scheduled for.
struct Workload {
  const passes::Plan& plan;
  Target target;
  std::span<const int64_t> hints;
};

std::vector<DistinctKernel> group_launches(const Workload& workload);

/// The kernel's functions that have tasks, verified.
std::vector<ir::loop::Function> lower_variants(const ir::Kernel& kernel, const Workload& workload, Decider& decider);

using CompiledKernels = CodeOfLaunches<KernelCode>;

struct Carried;

/// Finds the code for each launch in memory, among the objects `brought` or on disk, or else makes it, in parallel. A
/// log that records bypasses them all, to see every listing. Every object is added to `to_take`.
CompiledKernels compile_kernels(const Workload& workload, std::span<const DistinctKernel> kernels,
                                const passes::PassLog& log, const Carried* brought = nullptr,
                                Carried* to_take = nullptr);

}  // namespace hagane::codegen
