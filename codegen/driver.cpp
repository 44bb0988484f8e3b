#include "codegen/driver.h"

#include <hagane/threads.h>

#include <algorithm>
#include <chrono>

#include "codegen/compile_kernels.h"
#include "codegen/cuda/link.h"
#include "codegen/link.h"
#include "codegen/tune/algorithms.h"
#include "codegen/tune/tuner.h"
#include "passes/optimize.h"
#include "passes/plan.h"
#include "runtime/cuda/blas_api.h"

namespace hagane::codegen {
namespace {

using Clock = std::chrono::steady_clock;

/// Leaves the graph optimised.
passes::Plan make_plan(ir::Graph& graph, passes::Processor processor, const passes::PassLog& log) {
  graph = passes::optimize(std::move(graph), log, processor);
  log.record("optimized", graph);

  passes::Plan plan = passes::plan(graph, processor);
  if (log.enabled()) log.record("kernels", "txt", to_string(plan));
  return plan;
}

template <class Code>
Compiled with_figures(Compiled compiled, std::span<const DistinctKernel> distinct, const CodeOfLaunches<Code>& kernels,
                      Clock::time_point start) {
  const auto is_tuned = [](const DistinctKernel& kernel) { return !kernel.choices.empty(); };
  compiled.kernels = static_cast<int>(kernels.code.size());
  compiled.distinct_kernels = static_cast<int>(distinct.size());
  compiled.new_kernels = kernels.new_kernels;
  compiled.disk_kernels = kernels.disk_kernels;
  compiled.tuned_kernels = static_cast<int>(std::ranges::count_if(distinct, is_tuned));
  compiled.seconds = std::chrono::duration<double>(Clock::now() - start).count();
  return compiled;
}

}  // namespace

Compiled compile(ir::Graph graph, const passes::PassLog& log, const Tuning& tuning) {
  Target target = cpu::host_target();
  target.threads = get_num_threads();
  return compile(std::move(graph), target, log, tuning);
}

Compiled compile(ir::Graph graph, const Target& target, const passes::PassLog& log, const Tuning& tuning) {
  const auto start = Clock::now();
  check_tuning(tuning, {});
  if (tuning.search || !tuning.file.empty()) {
    const CompileUntuned untuned = [&](ir::Graph part) { return compile(std::move(part), target, {}).program; };
    log.run("winograd", graph, [&](const ir::Graph& old) { return choose_algorithms(old, target, untuned, tuning); });
  }
  const double spent = std::chrono::duration<double>(Clock::now() - start).count();
  const passes::Plan plan = make_plan(graph, passes::Processor::Cpu, log);
  const Workload workload{plan, target, plan.hints};
  std::vector<DistinctKernel> distinct = group_launches(workload);
  choose_schedules(workload, distinct, tuning, spent);
  const auto kernels = compile_kernels(workload, distinct, log);
  const auto compile_region = [&](const ir::Graph& region) { return compile(region, target, {}, tuning).program; };
  return with_figures({.program = std::make_shared<const runtime::Program>(link(plan, kernels.code, compile_region))},
                      distinct, kernels, start);
}

gpu::Target cuda_target(int device) {
  const runtime::cuda::Device& found = runtime::cuda::Device::at(device);
  return {.architecture = found.architecture,
          .multiprocessors = found.multiprocessors,
          .shared_bytes = found.max_shared_bytes,
          .has_blas = runtime::cuda::lt::is_available()};
}

Compiled compile(ir::Graph graph, const gpu::Target& target, int device, const passes::PassLog& log,
                 const Tuning& tuning) {
  const auto start = Clock::now();
  const passes::Plan plan = make_plan(graph, passes::Processor::Gpu, log);
  const cuda::Workload workload{plan, target, plan.hints};
  std::vector<DistinctKernel> distinct = cuda::group_launches(workload);
  choose_schedules(workload, device, distinct, tuning);
  const auto kernels = cuda::compile_kernels(workload, distinct, log);
  const auto compile_region = [&](const ir::Graph& region) {
    return compile(region, target, device, {}, tuning).cuda_program;
  };
  return with_figures({.cuda_program = cuda::link(graph, plan, kernels.code, device, compile_region)}, distinct,
                      kernels, start);
}

}  // namespace hagane::codegen
