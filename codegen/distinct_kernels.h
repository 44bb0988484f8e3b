#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "codegen/kernel_cache.h"
#include "codegen/lower/choices.h"
#include "passes/plan.h"

namespace hagane::codegen {

/// A kernel, with the launches that share it.
struct DistinctKernel {
  KernelKey key;
  const ir::Kernel* kernel;
  std::vector<int> launches;
  Choices choices;
};

/// Kernels are hashed before anything is lowered, so that a model's repeated layers compile once.
std::vector<DistinctKernel> group_launches(const passes::Plan& plan,
                                           const std::function<KernelKey(const passes::Launch&)>& key_of);

/// Stands for its code.
KernelKey key_with_choices(const DistinctKernel& distinct);

/// "kernel 3, 7", for listings.
std::string heading(const DistinctKernel& distinct);

template <class Code>
struct CodeOfLaunches {
  std::vector<std::shared_ptr<const Code>> code;  // for each launch
  int new_kernels = 0;
  int disk_kernels = 0;
};

}  // namespace hagane::codegen
