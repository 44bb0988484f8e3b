#include "codegen/cuda/link.h"

#include <algorithm>

#include "runtime/cuda/invocation.h"

namespace hagane::codegen::cuda {
namespace {

using runtime::cuda::Program;
using Space = passes::Placement::Space;

ir::Expr aligned(const ir::Expr& bytes) { return ceil_div(bytes, Program::kArenaAlignment) * Program::kArenaAlignment; }

std::vector<runtime::cuda::Port> ports_of(const ir::Graph& graph, std::span<const ir::Port> ports) {
  std::vector<runtime::cuda::Port> described;
  for (const ir::Port& port : ports) described.push_back({.bytes = byte_count(graph.type(port.value))});
  return described;
}

/// Notes what a launch does to the program's inputs and outputs.
void add_needs(const passes::Launch& launch, const KernelCode& code, runtime::cuda::MemoryPlan& memory) {
  const auto port_of = [&](int buffer) -> runtime::cuda::Port* {
    const passes::Placement& placement = launch.buffers[buffer];
    if (placement.space == Space::Arena) return nullptr;
    return &(placement.space == Space::Input ? memory.inputs : memory.outputs)[placement.index];
  };
  const bool calls_library = std::ranges::any_of(
      code.steps, [](const auto& step) { return std::holds_alternative<runtime::cuda::Matmul>(step); });
  for (int buffer = 0; buffer < std::ssize(launch.buffers); ++buffer) {
    runtime::cuda::Port* const port = port_of(buffer);
    if (port == nullptr) continue;
    const int own = buffer % static_cast<int>(launch.kernel.buffers.size());  // within its member of a bundle
    if (calls_library || port->bytes != element_size(launch.kernel.buffers[own]))
      port->alignment = ir::loop::kWidestAccess;
    port->is_written |= std::ranges::count(launch.kernel.stores, own, &ir::Store::buffer) > 0;
  }
}

}  // namespace

std::shared_ptr<Program> link(const ir::Graph& graph, const passes::Plan& plan,
                              std::span<const std::shared_ptr<const KernelCode>> code, int device,
                              const CompileRegion<Program>& compile_region) {
  runtime::cuda::MemoryPlan memory = {ports_of(graph, graph.inputs()), ports_of(graph, graph.outputs)};
  BufferTable table;
  std::vector<runtime::cuda::Step> steps;
  const ir::Expr first_temporary = aligned(plan.arena_bytes);
  std::vector<ir::Expr> temporary_bytes;  // the distinct totals of the kernels
  for (int kernel = 0; kernel < std::ssize(plan.launches); ++kernel) {
    const passes::Launch& launch = plan.launches[kernel];
    add_needs(launch, *code[kernel], memory);

    if (is_invocation(launch.kernel)) {
      const runtime::cuda::Invocation invocation = {invocation_of(launch.kernel, compile_region)};
      steps.push_back({std::make_shared<const runtime::cuda::Invocation>(invocation),
                       table.operands_and_results(launch),
                       {},
                       kernel});
    }
    std::vector<runtime::Buffer> buffers = table.buffers_of(launch);
    ir::Expr bytes = 0;
    for (const auto& [dtype, elements] : code[kernel]->temporaries) {
      buffers.push_back(table.buffer_at({.offset = first_temporary + bytes}));
      bytes += aligned(elements * element_size(dtype));
    }
    if (std::ranges::count(temporary_bytes, bytes) == 0) temporary_bytes.push_back(bytes);
    const auto members = launch.bundle ? launch.bundle->symbols_of_members() : std::vector<std::vector<int64_t>>();
    for (const runtime::cuda::Step::Work& work : code[kernel]->steps)
      steps.push_back({work, buffers, checks_of(launch.kernel), kernel, members});
  }

  ir::Expr most = 0;
  for (const ir::Expr& bytes : temporary_bytes) most = max(most, bytes);
  memory.arena_offsets = table.arena_offsets();
  memory.arena_bytes = first_temporary + most;
  return std::make_shared<Program>(device, std::move(steps), std::move(memory));
}

}  // namespace hagane::codegen::cuda
