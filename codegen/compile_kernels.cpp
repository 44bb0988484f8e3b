#include "codegen/compile_kernels.h"

#include <map>
#include <string>

#include "codegen/lower/lower.h"
#include "runtime/thread_pool.h"

namespace hagane::codegen {
namespace {

/// One function at each stage.
struct Listings {
  std::string loops;
  cpu::Listing machine;
};

/// A kernel, with the launches that share it.
struct DistinctKernel {
  KernelKey key;
  const ir::Kernel* kernel;
  std::vector<int> launches;
  std::shared_ptr<const KernelCode> code;
  std::vector<Listings> listings;
};

std::vector<DistinctKernel> group_launches(const passes::Plan& plan, const Target& target,
                                           std::span<const int64_t> hints) {
  std::vector<DistinctKernel> distinct;
  std::map<KernelKey, size_t> positions;
  for (int launch = 0; launch < std::ssize(plan.launches); ++launch) {
    const ir::Kernel& kernel = plan.launches[launch].kernel;
    const auto [entry, is_new] = positions.emplace(kernel_key(kernel, target, hints), distinct.size());
    if (is_new) distinct.push_back({.key = entry->first, .kernel = &kernel});
    distinct[entry->second].launches.push_back(launch);
  }
  return distinct;
}

std::shared_ptr<const KernelCode> compile_kernel(const ir::Kernel& kernel, const Target& target,
                                                 std::span<const int64_t> hints, std::vector<Listings>* listings) {
  ir::verify(kernel);
  KernelCode code;
  Decider decider;
  for (const ir::loop::Function& function : lower(kernel, target, hints, decider)) {
    if (function.tasks == 0) continue;
    ir::loop::verify(function);
    if (listings != nullptr) listings->push_back({.loops = ir::loop::to_string(function)});
    const std::string object = cpu::compile_to_object(function, listings ? &listings->back().machine : nullptr);
    code.variants.push_back({cpu::load_object(object), function.tasks, function.scratch_bytes});
  }
  return std::make_shared<const KernelCode>(std::move(code));
}

std::string heading(const DistinctKernel& distinct, size_t variant) {
  std::string text = fmt::format("kernel {}", distinct.launches.front());
  for (const int launch : std::span(distinct.launches).subspan(1)) text += fmt::format(", {}", launch);
  if (distinct.listings.size() > 1)
    text += fmt::format(" (size class {} of {})", variant + 1, distinct.listings.size());
  return text;
}

void record_listings(const std::vector<DistinctKernel>& kernels, const passes::PassLog& log) {
  Listings all;
  for (const DistinctKernel& distinct : kernels) {
    for (size_t variant = 0; variant < distinct.listings.size(); ++variant) {
      const std::string title = heading(distinct, variant);
      const auto& [loops, machine] = distinct.listings[variant];
      all.loops += fmt::format("# ==== {}\n{}\n", title, loops);
      all.machine.llvm_ir += fmt::format("; ==== {}\n{}\n", title, machine.llvm_ir);
      all.machine.assembly += fmt::format("# ==== {}\n{}\n", title, machine.assembly);
    }
  }
  log.record("loops", "txt", all.loops);
  log.record("llvm", "ll", all.machine.llvm_ir);
  log.record("assembly", "s", all.machine.assembly);
}

}  // namespace

CompiledKernels compile_kernels(const passes::Plan& plan, const Target& target, std::span<const int64_t> hints,
                                const passes::PassLog& log) {
  KernelCache& cache = KernelCache::shared();
  std::vector<DistinctKernel> kernels = group_launches(plan, target, hints);

  std::vector<DistinctKernel*> missing;
  for (DistinctKernel& distinct : kernels) {
    if (!log.enabled()) distinct.code = cache.find(distinct.key);
    if (!distinct.code) missing.push_back(&distinct);
  }

  runtime::parallel_for(std::ssize(missing), [&](int64_t index) {
    DistinctKernel& distinct = *missing[index];
    distinct.code = compile_kernel(*distinct.kernel, target, hints, log.enabled() ? &distinct.listings : nullptr);
    cache.insert(distinct.key, distinct.code);
  });
  if (log.enabled()) record_listings(kernels, log);

  CompiledKernels compiled{.new_kernels = static_cast<int>(missing.size())};
  compiled.code.resize(plan.launches.size());
  for (const DistinctKernel& distinct : kernels) {
    for (const int launch : distinct.launches) compiled.code[launch] = distinct.code;
  }
  return compiled;
}

}  // namespace hagane::codegen
