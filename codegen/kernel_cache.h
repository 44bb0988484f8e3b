#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "codegen/cpu/jit.h"
#include "codegen/digest.h"
#include "codegen/lower/target.h"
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

/// Finds any code that a Program still holds. It keeps alive only the `retained` kernels inserted last, so that a
/// function which is dropped and traced again compiles nothing, while memory stays bounded. Any thread may use it.
class KernelCache {
 public:
  explicit KernelCache(size_t retained) : retained_(retained) {}

  /// The one that all compiles of this process share.
  static KernelCache& shared();

  std::shared_ptr<const KernelCode> find(const KernelKey& key);
  void insert(const KernelKey& key, const std::shared_ptr<const KernelCode>& code);

 private:
  std::mutex mutex_;
  std::map<KernelKey, std::weak_ptr<const KernelCode>> entries_;
  std::deque<std::shared_ptr<const KernelCode>> newest_;
  size_t retained_;
  size_t entries_after_sweep_ = 0;
};

}  // namespace hagane::codegen
