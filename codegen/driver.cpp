#include "codegen/driver.h"

#include <hagane/threads.h>

#include <algorithm>
#include <chrono>

#include "codegen/compile_kernels.h"
#include "codegen/link.h"
#include "codegen/tune/tuner.h"
#include "passes/optimize.h"
#include "passes/plan.h"

namespace hagane::codegen {

Compiled compile(ir::Graph graph, const passes::PassLog& log, const Tuning& tuning) {
  Target target = cpu::host_target();
  target.threads = get_num_threads();
  return compile(std::move(graph), target, log, tuning);
}

Compiled compile(ir::Graph graph, const Target& target, const passes::PassLog& log, const Tuning& tuning) {
  const auto start = std::chrono::steady_clock::now();

  graph = passes::optimize(std::move(graph), log);
  log.record("optimized", graph);

  const passes::Plan plan = passes::plan(graph);
  if (log.enabled()) log.record("kernels", "txt", to_string(plan));

  const Workload workload{plan, target, plan.hints};
  std::vector<DistinctKernel> distinct = group_launches(workload);
  choose_schedules(workload, distinct, tuning);
  const CompiledKernels kernels = compile_kernels(workload, distinct, log);

  const auto is_tuned = [](const DistinctKernel& kernel) { return !kernel.choices.empty(); };
  return {.program = std::make_shared<const runtime::Program>(link(plan, kernels.code)),
          .kernels = static_cast<int>(plan.launches.size()),
          .distinct_kernels = static_cast<int>(distinct.size()),
          .new_kernels = kernels.new_kernels,
          .disk_kernels = kernels.disk_kernels,
          .tuned_kernels = static_cast<int>(std::ranges::count_if(distinct, is_tuned)),
          .seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count()};
}

}  // namespace hagane::codegen
