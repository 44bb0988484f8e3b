#pragma once

#include <span>

#include "codegen/compile_kernels.h"
#include "codegen/cuda/compile.h"
#include "codegen/tune/tuning.h"

namespace hagane::codegen {

/// Gives each kernel the choices that the tuning file has for it, after searching for them if `tuning` says so.
/// `spent` seconds of its budget are gone already.
void choose_schedules(const Workload& workload, std::span<DistinctKernel> kernels, const Tuning& tuning,
                      double spent = 0);
/// Likewise for a GPU, which only a search touches.
void choose_schedules(const cuda::Workload& workload, int device, std::span<DistinctKernel> kernels,
                      const Tuning& tuning);

}  // namespace hagane::codegen
