#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "ir/kernel.h"
#include "passes/band.h"
#include "passes/bundle.h"

namespace hagane::passes {

/// A dense array that one kernel writes, once. Which buffers share memory is decided last.
struct Buffer {
  DType dtype;
  ir::Expr elements;
  int base = -1;     // a buffer whose elements this one has wherever its kernel stores nothing
  int input = -1;    // it is this input of the graph,
  int output = -1;   // or this output,
  int updates = -1;  // or the new contents of this input
  int node = -1;     // the graph's node whose value it is, unless it is only a step on the way to one
  /// If it holds only what one piece of a band needs: how many bytes into the memory of the thread that has the piece.
  std::optional<ir::Expr> band_offset = {};

  ir::Expr bytes() const { return elements * element_size(dtype); }
  bool escapes() const { return output >= 0 || updates >= 0; }
};

/// A kernel that names buffers by their place in the KernelGraph, and so has no list of its own yet.
struct FusedKernel {
  ir::Kernel kernel;
  std::vector<std::string> refusals = {};
  std::optional<Band> band = {};      // the one that starts with this kernel
  std::optional<Bundle> bundle = {};  // the one whose members are this kernel and those after it
  std::vector<int> fenced = {};       // the buffers that it reads through a barrier
};

/// What fusion works on: kernels in an order in which they can run, still in SSA form.
struct KernelGraph {
  std::vector<Buffer> buffers;  // the graph's inputs come first
  std::vector<FusedKernel> kernels;
  std::vector<int64_t> hints;

  int add_buffer(const Buffer& buffer);
  /// The buffers that must be complete before `kernel` runs, each once: those it loads, and the bases of its stores.
  std::vector<int> reads(const ir::Kernel& kernel) const;
  int64_t estimate(const ir::Expr& size) const { return evaluate(size, hints); }
  /// How many points those axes of `kernel` are likely to span.
  int64_t estimate(const ir::Kernel& kernel, ir::AxisSet axes) const;
  /// How many rows of a reduction are gone through together: one, unless they lie side by side as the columns of a
  /// matrix do.
  int64_t rows_at_once(const ir::Kernel& kernel) const;
};

/// Calls `visit` with each instruction and each store. Both have a `buffer` and an `index`.
void for_each_access(ir::Kernel& kernel, const auto& visit) {
  std::ranges::for_each(kernel.body, visit);
  std::ranges::for_each(kernel.stores, visit);
}

/// Whether it could be a member of a Bundle: it has work to do, no symbols, and no way to fail.
bool suits_a_bundle(const ir::Kernel& kernel);

/// Drops the kernels that cannot fail, and whose stores neither escape nor are read.
void drop_unread_kernels(KernelGraph& graph);

/// Numbers the kernel's buffers by first appearance, so that kernels which do the same become equal. Gives the places
/// that they had among `buffers`.
std::vector<int> localize_buffers(ir::Kernel& kernel, const std::vector<Buffer>& buffers);

/// Whether `store` may write over `buffer`: whether the kernel reads it only where and when it stores.
bool can_overwrite(const ir::Kernel& kernel, const ir::Store& store, int buffer);

}  // namespace hagane::passes
