#include "codegen/driver.h"

#include <hagane/threads.h>

#include <chrono>

#include "codegen/compile_kernels.h"
#include "codegen/link.h"
#include "passes/optimize.h"
#include "passes/plan.h"

namespace hagane::codegen {

Compiled compile(ir::Graph graph, const passes::PassLog& log) {
  Target target = cpu::host_target();
  target.threads = get_num_threads();
  return compile(std::move(graph), target, log);
}

Compiled compile(ir::Graph graph, const Target& target, const passes::PassLog& log) {
  const auto start = std::chrono::steady_clock::now();

  graph = passes::optimize(std::move(graph), log);
  log.record("optimized", graph);

  const passes::Plan plan = passes::plan(graph);
  if (log.enabled()) log.record("kernels", "txt", to_string(plan));

  const CompiledKernels kernels = compile_kernels(plan, target, graph.size_hints(), log);

  return {.program = std::make_shared<const runtime::Program>(link(plan, kernels.code)),
          .kernels = static_cast<int>(plan.launches.size()),
          .new_kernels = kernels.new_kernels,
          .seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count()};
}

}  // namespace hagane::codegen
