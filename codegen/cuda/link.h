#pragma once

#include <memory>
#include <span>

#include "codegen/cuda/compile.h"
#include "codegen/link.h"
#include "ir/graph.h"
#include "runtime/cuda/program.h"

namespace hagane::codegen::cuda {

/// Joins the plan of a graph with the code of each of its launches. The temporaries of all kernels share the memory
/// after the plan's arena.
std::shared_ptr<runtime::cuda::Program> link(const ir::Graph& graph, const passes::Plan& plan,
                                             std::span<const std::shared_ptr<const KernelCode>> code, int device,
                                             const CompileRegion<runtime::cuda::Program>& compile_region = {});

}  // namespace hagane::codegen::cuda
