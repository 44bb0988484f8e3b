#include "codegen/driver.h"

#include <hagane/threads.h>

#include <algorithm>
#include <chrono>

#include "codegen/compile_kernels.h"
#include "codegen/cuda/link.h"
#include "codegen/instrument.h"
#include "codegen/link.h"
#include "codegen/tune/algorithms.h"
#include "codegen/tune/record_store.h"
#include "codegen/tune/tuner.h"
#include "codegen/verify/verify.h"
#include "passes/optimize.h"
#include "passes/plan.h"
#include "runtime/cuda/blas_api.h"

namespace hagane::codegen {
namespace {

using Clock = std::chrono::steady_clock;

std::shared_ptr<const Blueprint> make_blueprint(ir::Graph graph, passes::Processor processor,
                                                const passes::PassLog& log) {
  graph = passes::optimize(std::move(graph), log, processor);
  log.record("optimized", graph);

  passes::Plan plan = passes::plan(graph, processor);
  if (log.enabled()) log.record("kernels", "txt", to_string(plan));
  return std::make_shared<const Blueprint>(Blueprint{std::move(graph), std::move(plan)});
}

std::optional<ir::Graph> copy_to_verify(const ir::Graph& graph, const Tuning& tuning) {
  return tuning.verify || verifies_everything() ? std::optional(graph) : std::nullopt;
}

template <class Code>
Compiled with_figures(Compiled compiled, std::span<const DistinctKernel> distinct, const CodeOfLaunches<Code>& kernels,
                      Clock::time_point start) {
  const auto is_tuned = [](const DistinctKernel& kernel) { return !kernel.choices.empty(); };
  compiled.at_peak = compiled.blueprint->plan.at_peak;
  compiled.kernels = static_cast<int>(kernels.code.size());
  compiled.distinct_kernels = static_cast<int>(distinct.size());
  compiled.new_kernels = kernels.new_kernels;
  compiled.disk_kernels = kernels.disk_kernels;
  compiled.tuned_kernels = static_cast<int>(std::ranges::count_if(distinct, is_tuned));
  const Clock::time_point end = Clock::now();
  compiled.seconds = std::chrono::duration<double>(end - start).count();
  if (runtime::is_recording()) {
    const auto since_boot = [](Clock::time_point it) {
      return std::chrono::nanoseconds(it.time_since_epoch()).count();
    };
    runtime::record({runtime::Recording::Span::Kind::Compile, "compile", since_boot(start), since_boot(end)});
  }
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
  if (consults_records(tuning)) {
    const CompileUntuned untuned = [&](ir::Graph part) {
      auto bare = std::make_shared<runtime::Program>(*compile(std::move(part), target, {}).program);
      bare->instruments = nullptr;  // it is only there to be timed
      return bare;
    };
    log.run("winograd", graph, [&](const ir::Graph& old) { return choose_algorithms(old, target, untuned, tuning); });
  }
  const double spent = std::chrono::duration<double>(Clock::now() - start).count();
  std::optional<ir::Graph> captured = copy_to_verify(graph, tuning);
  const auto blueprint = make_blueprint(std::move(graph), passes::Processor::Cpu, log);
  const passes::Plan& plan = blueprint->plan;
  const Workload workload{plan, target, plan.hints};
  std::vector<DistinctKernel> distinct = group_launches(workload);
  choose_schedules(workload, distinct, tuning, spent);
  const auto kernels = compile_kernels(workload, distinct, log, tuning.brought, tuning.to_take);
  const auto compile_region = [&](const ir::Graph& region) { return compile(region, target, log, tuning).program; };
  const auto program = std::make_shared<runtime::Program>(link(plan, kernels.code, compile_region));
  program->instruments = instruments_for({blueprint, program.get()}, std::move(captured), log, tuning);
  return with_figures({.program = program, .blueprint = blueprint}, distinct, kernels, start);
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
  std::optional<ir::Graph> captured = copy_to_verify(graph, tuning);
  const auto blueprint = make_blueprint(std::move(graph), passes::Processor::Gpu, log);
  const passes::Plan& plan = blueprint->plan;
  const cuda::Workload workload{plan, target, plan.hints};
  std::vector<DistinctKernel> distinct = cuda::group_launches(workload);
  choose_schedules(workload, device, distinct, tuning);
  const auto kernels = cuda::compile_kernels(workload, distinct, log);
  const auto compile_region = [&](const ir::Graph& region) {
    return compile(region, target, device, log, tuning).cuda_program;
  };
  const auto program = cuda::link(blueprint->graph, plan, kernels.code, device, compile_region);
  const LinkedProgram linked = {blueprint, nullptr, program.get(), {.gpu = true, .tf32 = target.tf32}};
  program->instruments = instruments_for(linked, std::move(captured), log, tuning);
  return with_figures({.cuda_program = program, .blueprint = blueprint}, distinct, kernels, start);
}

}  // namespace hagane::codegen
