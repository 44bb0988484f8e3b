#pragma once

#include <memory>
#include <span>
#include <vector>

#include "codegen/cuda/source.h"
#include "codegen/distinct_kernels.h"
#include "codegen/lower/gpu/lower.h"
#include "passes/pass_log.h"
#include "runtime/cuda/step.h"

namespace hagane::codegen::cuda {

/// What all the kernels of one program are scheduled for.
struct Workload {
  const passes::Plan& plan;
  gpu::Target target;
  std::span<const int64_t> hints;
};

/// A Kernel as the functions of one cubin and calls of cuBLASLt.
struct KernelCode {
  std::vector<runtime::cuda::Step::Work> steps;
  std::vector<gpu::Lowered::Temporary> temporaries;
};

/// Launches that write an input do not share a kernel with those that do not, since they yield to failures.
std::vector<DistinctKernel> group_launches(const Workload& workload);

/// A kernel on its way to NVRTC.
struct Draft {
  gpu::Lowered lowered;
  Source source;
};

/// For tuning: only the steps that have work at the hints, with the decider's choices.
Draft draft_at_hints(const Workload& workload, const passes::Launch& launch, Decider& decider);
/// It goes past every cache.
KernelCode compile_draft(const Draft& draft, int architecture);

/// Finds the code for each launch in memory or on disk, or else makes it, in parallel. A log that records bypasses
/// both caches, and gets the stages "schedules", "loops", "cuda" and "ptx". None of it needs a driver.
CodeOfLaunches<KernelCode> compile_kernels(const Workload& workload, std::span<const DistinctKernel> kernels,
                                           const passes::PassLog& log);

}  // namespace hagane::codegen::cuda
