#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string_view>
#include <vector>

#include "codegen/cpu/jit.h"
#include "codegen/digest.h"
#include "codegen/lower/target.h"
#include "ir/forks.h"
#include "ir/kernel.h"

namespace hagane::codegen {

/// A Kernel as machine code in this process.
struct KernelCode {
  /// The function for one class of sizes. At other sizes it has no tasks.
  struct Variant {
    cpu::LoadedKernel loaded;
    ir::Expr tasks;
    ir::Expr scratch_bytes;
  };

  std::vector<Variant> variants;
};

/// Stands for all that the heuristics may look at. Source lines are not part of it.
using KernelKey = Digest;

KernelKey kernel_key(const ir::Kernel& kernel, const Target& target, std::span<const int64_t> hints);
/// For any target that `target` spells out.
KernelKey kernel_key_for(const ir::Kernel& kernel, std::string_view target, std::span<const int64_t> hints);

/// Finds any code that a Program still holds. It keeps alive only the `retained` kernels inserted last, so that a
/// function which is dropped and traced again compiles nothing, while memory stays bounded. Any thread may use it.
template <class Code>
class CodeCache {
 public:
  explicit CodeCache(size_t retained = kRetainedKernels) : retained_(retained) {}

  /// The one that all compiles of this process share.
  static CodeCache& shared() { return ir::process_wide<CodeCache>(); }

  std::shared_ptr<const Code> find(const KernelKey& key) {
    const std::scoped_lock lock(mutex_);
    const auto entry = entries_.find(key);
    return entry != entries_.end() ? entry->second.lock() : nullptr;
  }

  void insert(const KernelKey& key, const std::shared_ptr<const Code>& code) {
    const std::scoped_lock lock(mutex_);
    entries_[key] = code;
    newest_.push_back(code);
    if (newest_.size() > retained_) newest_.pop_front();

    if (entries_.size() > 2 * entries_after_sweep_) {
      std::erase_if(entries_, [](const auto& entry) { return entry.second.expired(); });
      entries_after_sweep_ = entries_.size();
    }
  }

 private:
  static constexpr size_t kRetainedKernels = 1024;

  ir::ForkSafeMutex<> mutex_;
  std::map<KernelKey, std::weak_ptr<const Code>> entries_;
  std::deque<std::shared_ptr<const Code>> newest_;
  size_t retained_;
  size_t entries_after_sweep_ = 0;
};

using KernelCache = CodeCache<KernelCode>;

}  // namespace hagane::codegen
