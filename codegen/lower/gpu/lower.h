#pragma once

#include <span>
#include <variant>
#include <vector>

#include "codegen/lower/choices.h"
#include "codegen/lower/gpu/target.h"
#include "ir/kernel.h"
#include "ir/loop.h"
#include "runtime/cuda/matmul.h"

namespace hagane::codegen::gpu {

/// A kernel as launches that run one after the other. The blocks of a GPU cannot wait for each other, so whatever is
/// split among them takes one more launch to be put together. Steps for other classes of sizes have no tasks.
struct Lowered {
  using Step = std::variant<ir::loop::Function, runtime::cuda::Matmul>;

  /// Uninitialised memory through which the steps talk.
  struct Temporary {
    DType dtype;
    ir::Expr elements;
  };

  std::vector<Step> steps;
  /// Steps number them as buffers, after the kernel's own.
  std::vector<Temporary> temporaries;
};

/// Schedules a kernel and lowers it, to verified functions. The hints are typical values of the symbols.
Lowered lower(const ir::Kernel& kernel, const Target& target, std::span<const int64_t> hints, Decider& decider);

}  // namespace hagane::codegen::gpu
