#include "codegen/compile_kernels.h"

#include <string>

#include "codegen/carried.h"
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
  std::map<Digest, std::string> objects;  // if they are wanted
};

/// Where objects may be found, and what is wanted beside the code.
struct Means {
  const Carried* brought = nullptr;
  std::optional<DiskCache> disk;
  bool with_listings = false;
  bool with_objects = false;
};

std::optional<std::string> find_object(const Digest& key, const Means& means) {
  if (means.brought != nullptr && means.brought->objects.contains(key)) return means.brought->objects.at(key);
  return means.disk ? means.disk->find(key) : std::nullopt;
}

std::string compile_afresh(const ir::loop::Function& function, bool with_listings, Job& job) {
  job.used_llvm = true;
  if (!with_listings) return cpu::compile_to_object(function);
  job.listings.push_back({.loops = ir::loop::to_string(function)});
  return cpu::compile_to_object(function, &job.listings.back().machine);
}

std::string find_or_compile(const ir::loop::Function& function, const Means& means, Job& job) {
  if (means.brought == nullptr && !means.disk && !means.with_objects)
    return compile_afresh(function, means.with_listings, job);
  const Digest key = object_key(function);
  std::optional<std::string> object = find_object(key, means);
  if (!object) {
    object = compile_afresh(function, means.with_listings, job);
    if (means.disk) means.disk->store(key, *object);
  }
  if (means.with_objects) job.objects[key] = *object;
  return std::move(*object);
}

void make_code(const Workload& workload, const Means& means, Job& job) {
  const bool with_listings = means.with_listings;
  KernelCode code;
  Decider decider(job.distinct->choices);
  if (with_listings) decider.notes = &job.schedule;
  const std::vector<ir::loop::Function> functions = lower_variants(*job.distinct->kernel, workload, decider);
  for (const ir::loop::Function& function : functions) {
    const std::string object = find_or_compile(function, means, job);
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
                                const passes::PassLog& log, const Carried* brought, Carried* to_take) {
  KernelCache& cache = KernelCache::shared();
  std::vector<Job> jobs;
  for (const DistinctKernel& distinct : kernels) jobs.push_back({&distinct, key_with_choices(distinct)});

  std::vector<Job*> missing;
  for (Job& job : jobs) {
    if (!log.enabled() && to_take == nullptr) job.code = cache.find(job.key);
    if (!job.code) missing.push_back(&job);
  }

  // Without a build id, there is no telling this build's objects from another's.
  Means means = {.with_listings = log.enabled(), .with_objects = to_take != nullptr};
  if (!log.enabled() && !build_id().empty()) {
    means.brought = brought;
    means.disk = DiskCache::from_environment();
  }
  runtime::parallel_for(std::ssize(missing), [&](int64_t index) {
    Job& job = *missing[index];
    make_code(workload, means, job);
    cache.insert(job.key, job.code);
  });
  if (log.enabled()) record_listings(jobs, log);

  CompiledKernels compiled;
  compiled.code.resize(workload.plan.launches.size());
  for (Job& job : jobs) {
    for (const int launch : job.distinct->launches) compiled.code[launch] = job.code;
    if (to_take != nullptr) to_take->objects.merge(job.objects);
  }
  for (const Job* job : missing) {
    if (!job->code->variants.empty()) ++(job->used_llvm ? compiled.new_kernels : compiled.disk_kernels);
  }
  return compiled;
}

}  // namespace hagane::codegen
