#include "codegen/cuda/compile.h"

#include <algorithm>
#include <functional>

#include "codegen/cuda/nvrtc.h"
#include "codegen/disk_cache.h"
#include "codegen/lower/schedule_text.h"
#include "runtime/thread_pool.h"

namespace hagane::codegen::cuda {
namespace {

using runtime::cuda::Matmul;

/// In any member, if it is a bundle.
bool writes_an_input(const passes::Launch& launch) {
  return std::ranges::any_of(launch.kernel.stores, [&](const ir::Store& store) {
    for (size_t buffer = store.buffer; buffer < launch.buffers.size(); buffer += launch.kernel.buffers.size()) {
      if (launch.buffers[buffer].space == passes::Placement::Space::Input) return true;
    }
    return false;
  });
}

bool takes_tf32(const ir::Kernel& kernel, const gpu::Target& target) {
  const bool convolves = std::ranges::any_of(kernel.body, [](const ir::Instruction& step) {
    return step.kind == ir::Instruction::Kind::Dot && step.origin.op.starts_with("convolution");
  });
  return convolves ? target.tf32_in_convolutions.value_or(target.tf32) : target.tf32;
}

int members_of(const passes::Launch& launch) {
  return launch.bundle ? static_cast<int>(launch.bundle->members.size()) : 0;
}

/// What a profiler shows. It says nothing of the kernel's position, so that other programs find the same cubin.
std::string name_of(const ir::Kernel& kernel) {
  const std::string text = to_string(kernel, /*origins=*/false);
  const auto kind_end = std::ranges::find_if(text, [](char letter) { return letter < 'a' || letter > 'z'; });
  return fmt::format("{}_{}", std::string(text.begin(), kind_end), to_string(digest(text)).substr(0, 6));
}

/// Steps are left out if `is_zero` holds of the number of their tasks.
Draft lower_and_print(const Workload& workload, const passes::Launch& launch, Decider& decider, SourceOptions options,
                      const std::function<bool(const ir::Expr&)>& is_zero) {
  options.name = name_of(launch.kernel);
  options.yields_to_failure = writes_an_input(launch);
  gpu::Target target = workload.target;
  target.tf32 = takes_tf32(launch.kernel, target);
  if (options.yields_to_failure) target.has_blas = false;  // cuBLASLt would write whether or not a check has failed

  ir::verify(launch.kernel);
  gpu::Lowered lowered = gpu::lower(launch.kernel, target, workload.hints, decider);
  std::erase_if(lowered.steps, [&](const gpu::Lowered::Step& step) {
    const auto* const function = std::get_if<ir::loop::Function>(&step);
    return is_zero(function != nullptr ? function->tasks : std::get<Matmul>(step).batches);
  });
  Source source = print(lowered, options);
  return {std::move(lowered), std::move(source)};
}

KernelCode assemble(const Draft& draft, const std::function<std::string(const std::string&)>& make_cubin) {
  const auto& [lowered, source] = draft;
  std::shared_ptr<const runtime::cuda::Module> module;
  if (!source.entries.empty()) module = std::make_shared<const runtime::cuda::Module>(make_cubin(source.text));

  KernelCode code = {.temporaries = lowered.temporaries};
  auto entry = source.entries.begin();
  for (const gpu::Lowered::Step& step : lowered.steps) {
    const auto* const function = std::get_if<ir::loop::Function>(&step);
    if (function == nullptr) {
      code.steps.emplace_back(std::get<Matmul>(step));
      continue;
    }
    const auto& [name, buffers, symbols, takes_round, takes_status] = *entry++;
    code.steps.emplace_back(runtime::cuda::Launch{module, name, function->tasks, function->threads,
                                                  function->scratch_bytes, function->rounds, buffers, symbols,
                                                  takes_round, takes_status});
  }
  return code;
}

/// The way of one distinct kernel to its code.
struct Job {
  const DistinctKernel* distinct;
  std::shared_ptr<const KernelCode> code = {};
  Draft draft = {};
  std::string decisions = {};
  Listing listing = {};
  bool used_nvrtc = false;
  bool used_disk = false;
};

std::string make_cubin(const std::string& source, int architecture, const std::optional<DiskCache>& disk,
                       bool with_listing, Job& job) {
  const Digest key = cubin_key(source, architecture);
  if (std::optional<std::string> found = disk ? disk->find(key) : std::nullopt) {
    job.used_disk = true;
    return std::move(*found);
  }
  job.used_nvrtc = true;
  std::string cubin = compile_to_cubin(source, architecture, with_listing ? &job.listing : nullptr);
  if (disk) disk->store(key, cubin);
  return cubin;
}

std::string describe(const Matmul& matmul) {
  return fmt::format("cuBLASLt: {} x {}[{}, {}] by [{}, {}]{}", matmul.batches, matmul.a.dtype, matmul.rows,
                     matmul.depth, matmul.depth, matmul.columns, matmul.bias ? " with a bias" : "");
}

std::string commented(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const size_t end = std::min(text.find('\n'), text.size() - 1) + 1;
    if (end > 1) result.append("// ").append(text.substr(0, end));
    text.remove_prefix(end);
  }
  return result;
}

void record_sources(std::span<const Job> jobs, const passes::PassLog& log) {
  std::string schedules;
  std::string loops;
  std::string sources;
  for (const Job& job : jobs) {
    schedules += fmt::format("# ==== {}\n", heading(*job.distinct));
    loops += fmt::format("# ==== {}\n", heading(*job.distinct));
    sources += fmt::format("// ==== {}\n", heading(*job.distinct));
    for (const gpu::Lowered::Step& step : job.draft.lowered.steps) {
      if (const auto* const matmul = std::get_if<Matmul>(&step)) {
        schedules += describe(*matmul) + "\n";
        loops += describe(*matmul) + "\n\n";
        sources += commented(describe(*matmul) + "\n");
      } else {
        const auto& function = std::get<ir::loop::Function>(step);
        schedules += fmt::format("blocks: {}, of {} threads, with {} bytes of shared memory\n", function.tasks,
                                 function.threads, function.scratch_bytes);
        loops += to_string(function) + "\n";
      }
    }
    schedules += job.decisions + "\n";
    sources += (job.draft.source.entries.empty() ? "" : job.draft.source.text) + "\n";
  }
  log.record("schedules", "txt", schedules);
  log.record("loops", "txt", loops);
  log.record("cuda", "cu", sources);
}

void record_ptx(std::span<const Job> jobs, const passes::PassLog& log) {
  std::string text;
  for (const Job& job : jobs) {
    if (!job.used_nvrtc) continue;
    text +=
        fmt::format("// ==== {}\n{}{}\n", heading(*job.distinct), commented(job.listing.resources), job.listing.ptx);
  }
  log.record("ptx", "ptx", text);
}

}  // namespace

std::vector<DistinctKernel> group_launches(const Workload& workload) {
  // Taking the target apart makes a new field a compile error here, rather than a wrong hit.
  [[maybe_unused]] const auto& [architecture, multiprocessors, shared_bytes, has_blas, tf32, tf32_in_convolutions] =
      workload.target;
  const std::string machine = fmt::format("sm_{} {} {} {}", architecture, multiprocessors, shared_bytes, has_blas);
  return codegen::group_launches(workload.plan, [&](const passes::Launch& launch) {
    const std::string target = fmt::format("{} {} {} {}", machine, takes_tf32(launch.kernel, workload.target),
                                           writes_an_input(launch), members_of(launch));
    return kernel_key_for(launch.kernel, target, workload.hints);
  });
}

Draft draft_at_hints(const Workload& workload, const passes::Launch& launch, Decider& decider) {
  return lower_and_print(workload, launch, decider, {},
                         [&](const ir::Expr& tasks) { return evaluate(tasks, workload.hints) <= 0; });
}

KernelCode compile_draft(const Draft& draft, int architecture) {
  return assemble(draft, [&](const std::string& source) { return compile_to_cubin(source, architecture); });
}

CodeOfLaunches<KernelCode> compile_kernels(const Workload& workload, std::span<const DistinctKernel> kernels,
                                           const passes::PassLog& log) {
  auto& cache = CodeCache<KernelCode>::shared();
  std::vector<Job> jobs;
  for (const DistinctKernel& distinct : kernels)
    jobs.push_back({&distinct, log.enabled() ? nullptr : cache.find(key_with_choices(distinct))});

  const auto for_each_missing = [&](const std::function<void(Job&)>& work) {
    runtime::parallel_for(std::ssize(jobs), [&](int64_t index) {
      if (!jobs[index].code) work(jobs[index]);
    });
  };
  for_each_missing([&](Job& job) {
    Decider decider(job.distinct->choices);
    const passes::Launch& launch = workload.plan.launches[job.distinct->launches.front()];
    job.draft = lower_and_print(workload, launch, decider, {.members = members_of(launch), .origins = log.enabled()},
                                [](const ir::Expr& tasks) { return tasks == 0; });
    if (log.enabled()) job.decisions = describe_decisions(decider, job.distinct->choices);
  });
  if (log.enabled()) record_sources(jobs, log);  // before NVRTC, which may be missing or refuse them

  // The longest go first, so that no thread is left alone with one at the end.
  std::ranges::sort(jobs, std::greater(), [](const Job& job) { return job.draft.source.text.size(); });
  const auto disk = log.enabled() ? std::nullopt : DiskCache::from_environment();
  for_each_missing([&](Job& job) {
    job.code = std::make_shared<const KernelCode>(assemble(job.draft, [&](const std::string& source) {
      return make_cubin(source, workload.target.architecture, disk, log.enabled(), job);
    }));
    cache.insert(key_with_choices(*job.distinct), job.code);
  });
  std::ranges::sort(jobs, {}, &Job::distinct);
  if (log.enabled()) record_ptx(jobs, log);

  CodeOfLaunches<KernelCode> compiled;
  compiled.code.resize(workload.plan.launches.size());
  for (const Job& job : jobs) {
    for (const int launch : job.distinct->launches) compiled.code[launch] = job.code;
    compiled.new_kernels += job.used_nvrtc;
    compiled.disk_kernels += job.used_disk;
  }
  return compiled;
}

}  // namespace hagane::codegen::cuda
