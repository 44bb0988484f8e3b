#pragma once

#include <memory>
#include <span>
#include <vector>

#include "codegen/kernel_cache.h"
#include "passes/plan.h"
#include "runtime/program.h"

namespace hagane::codegen {

/// What each status that the kernel can leave means.
std::vector<runtime::Check> checks_of(const ir::Kernel& kernel);

/// Joins a plan with the code of each of its launches. Each variant of a launch becomes a step, and so does a band.
runtime::Program link(const passes::Plan& plan, std::span<const std::shared_ptr<const KernelCode>> code);

}  // namespace hagane::codegen
