#pragma once

#include <functional>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "codegen/kernel_cache.h"
#include "ir/hash.h"
#include "passes/plan.h"
#include "runtime/invocation.h"
#include "runtime/program.h"

namespace hagane::codegen {

/// Numbers the distinct offsets into the arena, so that a call with symbolic sizes evaluates each only once.
class BufferTable {
 public:
  std::vector<runtime::Buffer> buffers_of(const passes::Launch& launch) {
    std::vector<runtime::Buffer> buffers;
    for (const passes::Placement& placement : launch.buffers) buffers.push_back(buffer_at(placement));
    return buffers;
  }

  /// Those of a Call, as an invocation wants them.
  std::vector<runtime::Buffer> operands_and_results(const passes::Launch& launch) {
    std::vector<runtime::Buffer> buffers;
    for (const int operand : operand_buffers(launch.kernel)) buffers.push_back(buffer_at(launch.buffers[operand]));
    for (const ir::Store& store : launch.kernel.stores) buffers.push_back(buffer_at(launch.buffers[store.buffer]));
    return buffers;
  }

  const std::vector<ir::Expr>& arena_offsets() const { return offsets_; }

  runtime::Buffer buffer_at(const passes::Placement& placement) {
    using Space = runtime::Buffer::Space;
    if (placement.space == passes::Placement::Space::Input) return {Space::Input, placement.index};
    if (placement.space == passes::Placement::Space::Output) return {Space::Output, placement.index};
    const auto [entry, is_new] = positions_.emplace(placement.offset, static_cast<int>(offsets_.size()));
    if (is_new) offsets_.push_back(placement.offset);
    return {placement.space == passes::Placement::Space::Arena ? Space::Arena : Space::Scratch, entry->second};
  }

 private:
  std::vector<ir::Expr> offsets_;
  std::unordered_map<ir::Expr, int, ir::Hasher> positions_;
};

/// What each status that the kernel can leave means.
std::vector<runtime::Check> checks_of(const ir::Kernel& kernel);

/// Makes a program of a branch, or of a loop's condition or body.
template <class Program>
using CompileRegion = std::function<std::shared_ptr<const Program>(const ir::Graph&)>;

/// Whether the launch is a step of the host's, with no code of its own.
inline bool is_invocation(const ir::Kernel& kernel) {
  return kernel.callee && kernel.callee->kind != ir::Callee::Kind::Blocks;
}

template <class Program>
runtime::InvocationOf<Program> invocation_of(const ir::Kernel& kernel, const CompileRegion<Program>& compile_region) {
  const ir::Origin& origin = std::ranges::find(kernel.body, true, &ir::Instruction::fallible)->origin;
  runtime::InvocationOf<Program> invocation = {
      kernel.callee, kernel.callee_sizes, kernel.callee->operand_types().size(), {}, origin};
  if (kernel.callee->is_external()) return invocation;
  for (const ir::Graph& region : kernel.callee->regions) invocation.regions.push_back(compile_region(region));
  return invocation;
}

/// Joins a plan with the code of each of its launches. Each variant of a launch becomes a step, and so does a band.
std::vector<runtime::Step> link_steps(const passes::Plan& plan, std::span<const std::shared_ptr<const KernelCode>> code,
                                      BufferTable& table, const CompileRegion<runtime::Program>& compile_region);
runtime::Program link(const passes::Plan& plan, std::span<const std::shared_ptr<const KernelCode>> code,
                      const CompileRegion<runtime::Program>& compile_region = {});

}  // namespace hagane::codegen
