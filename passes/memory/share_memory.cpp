#include "passes/memory/share_memory.h"

#include <algorithm>
#include <numeric>

#include "passes/fusion/kernel_builder.h"
#include "passes/memory/order_kernels.h"

namespace hagane::passes {
namespace {

using ir::Kernel;
using ir::Store;

Kernel copy_kernel(const Buffer& buffer, int from, int to) {
  KernelBuilder builder(Kernel::Kind::Map, {{buffer.elements}});
  const ir::Expr index = builder.kernel().variable(0);
  builder.store({to, index, builder.load(from, buffer.dtype, index)});
  return std::move(builder).finish();
}

/// A kernel that fails where `kernel` would, and writes nothing.
Kernel dry_run(const Kernel& kernel) {
  const Kernel::Kind along_rows = kernel.kind == Kernel::Kind::Scan ? kernel.kind : Kernel::Kind::Reduction;
  KernelBuilder builder(inner_axes(kernel) == 0 ? Kernel::Kind::Map : along_rows, kernel.axes);
  KernelCopier(kernel, kernel.variables(), builder).checks();
  return std::move(builder).finish();
}

class Sharer {
 public:
  explicit Sharer(KernelGraph& graph)
      : graph_(graph),
        destinations_(find_destinations(graph)),
        last_reader_(graph.buffers.size(), -1),
        owners_(graph.buffers.size()),
        overwritten_(graph.buffers.size()) {
    std::iota(owners_.begin(), owners_.end(), 0);
    for (int id = 0; id < std::ssize(graph.kernels); ++id) {
      for (const int buffer : graph.reads(graph.kernels[id].kernel)) last_reader_[buffer] = id;
    }
  }

  std::vector<int> run() && {
    for (int id = 0; id < std::ssize(graph_.kernels); ++id) {
      const Kernel& kernel = graph_.kernels[id].kernel;
      // Stores that need one particular buffer choose before those that would take any.
      for (const Store& store : kernel.stores) place_by_need(id, store);
      // The other pieces of a band may still need what this one has read.
      for (const Store& store : kernel.serial ? std::span<const Store>() : kernel.stores) place_by_chance(id, store);
      const auto writes_input = [&](const Store& store) { return is_input(owners_[store.buffer]); };
      if (kernel.fallible() && std::ranges::any_of(kernel.stores, writes_input)) result_.push_back({dry_run(kernel)});
      result_.push_back(std::move(graph_.kernels[id]));
    }
    for (int id = 0; id < std::ssize(graph_.buffers); ++id) {
      const Buffer& buffer = graph_.buffers[id];
      if (buffer.updates >= 0 && owners_[id] != buffer.updates)
        result_.push_back({copy_kernel(buffer, id, buffer.updates)});
    }
    graph_.kernels = std::move(result_);
    return std::move(owners_);
  }

 private:
  bool is_input(int buffer) const { return graph_.buffers[buffer].input >= 0; }

  bool try_overwrite(int id, const Store& store, int victim) {
    const int owner = owners_[victim];
    if (overwritten_[victim] || last_reader_[victim] > id || graph_.buffers[victim].escapes()) return false;
    // A call may fail when it is half done, and has no dry run.
    if (is_input(owner) && (owner != destinations_[store.buffer] || graph_.kernels[id].kernel.callee)) return false;
    if (!can_overwrite(graph_.kernels[id].kernel, store, victim)) return false;
    overwritten_[victim] = true;
    owners_[store.buffer] = owner;
    return true;
  }

  void place_by_need(int id, const Store& store) {
    const Buffer& buffer = graph_.buffers[store.buffer];
    if (buffer.base >= 0) {
      if (!try_overwrite(id, store, buffer.base)) result_.push_back({copy_kernel(buffer, buffer.base, store.buffer)});
    } else if (destinations_[store.buffer] >= 0) {
      try_overwrite(id, store, destinations_[store.buffer]);
    }
  }

  /// Writing where the kernel has just read finds the lines in cache, and needs no more memory.
  void place_by_chance(int id, const Store& store) {
    const Buffer& buffer = graph_.buffers[store.buffer];
    if (buffer.base >= 0 || owners_[store.buffer] != store.buffer) return;
    for (const ir::Instruction& load : graph_.kernels[id].kernel.body) {
      if (load.buffer < 0 || is_input(owners_[load.buffer])) continue;
      const Buffer& victim = graph_.buffers[load.buffer];
      const bool alike = victim.elements == buffer.elements && element_size(victim.dtype) == element_size(buffer.dtype);
      if (alike && try_overwrite(id, store, load.buffer)) return;
    }
  }

  KernelGraph& graph_;
  std::vector<int> destinations_;
  std::vector<int> last_reader_;
  std::vector<int> owners_;
  std::vector<bool> overwritten_;
  std::vector<FusedKernel> result_;
};

}  // namespace

std::vector<int> share_memory(KernelGraph& graph) { return Sharer(graph).run(); }

}  // namespace hagane::passes
