#include "codegen/tune/cpu_backend.h"

#include <unistd.h>

#include <chrono>

#include "codegen/link.h"
#include "codegen/object_key.h"

namespace hagane::codegen {
namespace {

class CpuTrial final : public Trial {
 public:
  CpuTrial(const ir::Kernel& kernel, const Workload& workload, Decider& decider)
      : symbols_(workload.hints), checks_(checks_of(kernel)), functions_(lower_variants(kernel, workload, decider)) {}

  std::vector<Digest> keys() const override {
    std::vector<Digest> keys;
    for (const ir::loop::Function& function : functions_) {
      if (ir::evaluate(function.tasks, symbols_) > 0) keys.push_back(object_key(function));
    }
    return keys;
  }

  void compile() override {
    for (const ir::loop::Function& function : functions_)
      variants_.push_back({cpu::load_object(cpu::compile_to_object(function)), function.tasks, function.scratch_bytes});
  }

  void run(const Addresses& buffers) const override { time({&buffers, 1}); }

  /// They are one program, which wakes its workers once.
  double time(std::span<const Addresses> launches) const override {
    Addresses inputs;
    std::vector<runtime::Step> steps;
    for (const Addresses& launch : launches) {
      std::vector<runtime::Buffer> buffers;
      for (void* const address : launch) {
        buffers.push_back({runtime::Buffer::Space::Input, static_cast<int>(inputs.size())});
        inputs.push_back(address);
      }
      const int after = static_cast<int>(steps.size());
      for (const KernelCode::Variant& variant : variants_) {
        steps.push_back({.function = variant.loaded.function,
                         .tasks = ir::evaluate(variant.tasks, symbols_),
                         .scratch_bytes = ir::evaluate(variant.scratch_bytes, symbols_),
                         .buffers = buffers,
                         .after = after,
                         .checks = checks_});
      }
    }
    const runtime::Program program(std::move(steps), {}, 0);
    const auto start = std::chrono::steady_clock::now();
    program.run(inputs, {}, symbols_);
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

 private:
  std::span<const int64_t> symbols_;
  std::vector<runtime::Check> checks_;
  std::vector<ir::loop::Function> functions_;
  std::vector<KernelCode::Variant> variants_;
};

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(const Workload& workload) : Backend(workload.plan, workload.hints), workload_(workload) {}

  Seconds default_budget() const override { return {2, 15}; }

  std::unique_ptr<Trial> lower(const passes::Launch& launch, Decider& decider) const override {
    return std::make_unique<CpuTrial>(launch.kernel, workload_, decider);
  }

  int64_t most_bytes() const override { return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / 8; }

  std::shared_ptr<std::byte> allocate(int64_t bytes) const override {
    const auto owner = std::make_shared<runtime::Allocation>(bytes);
    return {owner, owner->data()};
  }

  void fill(std::span<std::byte> memory, DType dtype, IntegerRange integers, uint64_t seed) const override {
    fill_with_samples(memory, dtype, integers, seed);
  }

  std::vector<std::byte> read(std::span<const std::byte> memory) const override {
    return {memory.begin(), memory.end()};
  }

 private:
  Workload workload_;
};

}  // namespace

std::unique_ptr<Backend> cpu_backend(const Workload& workload) { return std::make_unique<CpuBackend>(workload); }

}  // namespace hagane::codegen
