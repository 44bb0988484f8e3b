#include "codegen/kernel_cache.h"

#include <set>
#include <string>

namespace hagane::codegen {
namespace {

constexpr size_t kRetainedKernels = 1024;

std::set<int> symbols_of(const ir::Kernel& kernel) {
  std::set<int> symbols;
  const auto collect = [&](const ir::Expr& expr) {
    ir::for_each_leaf(expr, [&](const ir::Atom& leaf) {
      if (leaf.kind == ir::Atom::Kind::Symbol) symbols.insert(leaf.id);
    });
  };
  for (const ir::Axis& axis : kernel.axes) collect(axis.extent);
  for (const ir::Instruction& instruction : kernel.body) collect(instruction.index);
  for (const ir::Store& store : kernel.stores) collect(store.index);
  return symbols;
}

}  // namespace

KernelKey kernel_key(const ir::Kernel& kernel, const Target& target, std::span<const int64_t> hints) {
  // Taking the target apart makes a new field a compile error here, rather than a wrong hit.
  const auto& [vector_bytes, vector_registers, l1_bytes, l2_bytes, threads] = target;
  std::string text = fmt::format("{} {} {} {} {}\n", vector_bytes, vector_registers, l1_bytes, l2_bytes, threads);
  // Hints steer the schedule, and a result's bits must not depend on what happened to be compiled before.
  for (const int symbol : symbols_of(kernel)) text += fmt::format("{}\n", hints[symbol]);
  text += ir::to_string(kernel, /*origins=*/false);
  return digest(text);
}

KernelCache& KernelCache::shared() {
  static KernelCache& cache = *new KernelCache(kRetainedKernels);  // a static's destructor may still compile
  return cache;
}

std::shared_ptr<const KernelCode> KernelCache::find(const KernelKey& key) {
  const std::scoped_lock lock(mutex_);
  const auto entry = entries_.find(key);
  return entry != entries_.end() ? entry->second.lock() : nullptr;
}

void KernelCache::insert(const KernelKey& key, const std::shared_ptr<const KernelCode>& code) {
  const std::scoped_lock lock(mutex_);
  entries_[key] = code;
  newest_.push_back(code);
  if (newest_.size() > retained_) newest_.pop_front();

  if (entries_.size() > 2 * entries_after_sweep_) {
    std::erase_if(entries_, [](const auto& entry) { return entry.second.expired(); });
    entries_after_sweep_ = entries_.size();
  }
}

}  // namespace hagane::codegen
