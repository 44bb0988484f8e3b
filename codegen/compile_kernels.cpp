#include "codegen/compile_kernels.h"

#include <string>

#include "codegen/disk_cache.h"
#include "codegen/lower/lower.h"
#include "codegen/lower/schedule_text.h"
#include "codegen/object_key.h"
#include "runtime/thread_pool.h"

namespace hagane::codegen {
namespace {

/// One function at each stage.
struct Listings {
  std::string loops;
  cpu::Listing machine;
};

/// The way of one distinct kernel to its code.
struct Job {
  const DistinctKernel* distinct;
  KernelKey key;  // with its choices
  std::shared_ptr<const KernelCode> code;
  bool used_llvm = false;
  std::string schedule;
  std::vector<Listings> listings;
};

std::string find_or_compile(const ir::loop::Function& function, const DiskCache& disk, Job& job) {
  const Digest key = object_key(function);
  if (std::optional<std::string> found = disk.find(key)) return std::move(*found);
  job.used_llvm = true;
  std::string object = cpu::compile_to_object(function);
  disk.store(key, object);
  return object;
}

std::string compile_afresh(const ir::loop::Function& function, bool with_listings, Job& job) {
  job.used_llvm = true;
  if (!with_listings) return cpu::compile_to_object(function);
  job.listings.push_back({.loops = ir::loop::to_string(function)});
  return cpu::compile_to_object(function, &job.listings.back().machine);
}

void make_code(const Workload& workload, const std::optional<DiskCache>& disk, bool with_listings, Job& job) {
  KernelCode code;
  Decider decider(job.distinct->choices);
  if (with_listings) decider.notes = &job.schedule;
  const std::vector<ir::loop::Function> functions = lower_variants(*job.distinct->kernel, workload, decider);
  for (const ir::loop::Function& function : functions) {
    const std::string object =
        disk ? find_or_compile(function, *disk, job) : compile_afresh(function, with_listings, job);
    code.variants.push_back({cpu::load_object(object), function.tasks, function.scratch_bytes});
    if (!with_listings) continue;
    const std::string which = functions.size() > 1 ? fmt::format(" of size class {}", code.variants.size()) : "";
    job.schedule +=
        fmt::format("tasks{}: {}, with {} bytes of scratch\n", which, function.tasks, function.scratch_bytes);
  }
  if (with_listings) job.schedule += describe_decisions(decider, job.distinct->choices);
  job.code = std::make_shared<const KernelCode>(std::move(code));
}

std::string heading(const Job& job, size_t variant) {
  std::string text = heading(*job.distinct);
  if (job.listings.size() > 1) text += fmt::format(" (size class {} of {})", variant + 1, job.listings.size());
  return text;
}

void record_listings(const std::vector<Job>& jobs, const passes::PassLog& log) {
  std::string schedules;
  Listings all;
  for (const Job& job : jobs) {
    schedules += fmt::format("# ==== {}\n{}\n", heading(*job.distinct), job.schedule);
    for (size_t variant = 0; variant < job.listings.size(); ++variant) {
      const std::string title = heading(job, variant);
      const auto& [loops, machine] = job.listings[variant];
      all.loops += fmt::format("# ==== {}\n{}\n", title, loops);
      all.machine.llvm_ir += fmt::format("; ==== {}\n{}\n", title, machine.llvm_ir);
      all.machine.assembly += fmt::format("# ==== {}\n{}\n", title, machine.assembly);
    }
  }
  log.record("schedules", "txt", schedules);
  log.record("loops", "txt", all.loops);
  log.record("llvm", "ll", all.machine.llvm_ir);
  log.record("assembly", "s", all.machine.assembly);
}

}  // namespace

std::vector<DistinctKernel> group_launches(const Workload& workload) {
  return group_launches(workload.plan, [&](const passes::Launch& launch) {
    return kernel_key(launch.kernel, workload.target, workload.hints);
  });
}

std::vector<ir::loop::Function> lower_variants(const ir::Kernel& kernel, const Workload& workload, Decider& decider) {
  ir::verify(kernel);
  std::vector<ir::loop::Function> functions = lower(kernel, workload.target, workload.hints, decider);
  std::erase_if(functions, [](const ir::loop::Function& function) { return function.tasks == 0; });
  for (const ir::loop::Function& function : functions) ir::loop::verify(function);
  return functions;
}

CompiledKernels compile_kernels(const Workload& workload, std::span<const DistinctKernel> kernels,
                                const passes::PassLog& log) {
  KernelCache& cache = KernelCache::shared();
  std::vector<Job> jobs;
  for (const DistinctKernel& distinct : kernels) jobs.push_back({&distinct, key_with_choices(distinct)});

  std::vector<Job*> missing;
  for (Job& job : jobs) {
    if (!log.enabled()) job.code = cache.find(job.key);
    if (!job.code) missing.push_back(&job);
  }

  // Without a build id, there is no telling this build's objects from another's.
  const auto disk = log.enabled() || build_id().empty() ? std::nullopt : DiskCache::from_environment();
  runtime::parallel_for(std::ssize(missing), [&](int64_t index) {
    Job& job = *missing[index];
    make_code(workload, disk, log.enabled(), job);
    cache.insert(job.key, job.code);
  });
  if (log.enabled()) record_listings(jobs, log);

  CompiledKernels compiled;
  compiled.code.resize(workload.plan.launches.size());
  for (const Job& job : jobs) {
    for (const int launch : job.distinct->launches) compiled.code[launch] = job.code;
  }
  for (const Job* job : missing) {
    if (!job->code->variants.empty()) ++(job->used_llvm ? compiled.new_kernels : compiled.disk_kernels);
  }
  return compiled;
}

}  // namespace hagane::codegen
