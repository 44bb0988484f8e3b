#include "passes/fusion/kernel_graph.h"

#include <algorithm>
#include <ranges>

namespace hagane::passes {

int KernelGraph::add_buffer(const Buffer& buffer) {
  buffers.push_back(buffer);
  return static_cast<int>(buffers.size()) - 1;
}

std::vector<int> KernelGraph::reads(const ir::Kernel& kernel) const {
  std::vector<int> found;
  const auto note = [&](int buffer) {
    if (buffer >= 0 && std::ranges::find(found, buffer) == found.end()) found.push_back(buffer);
  };
  for (const ir::Instruction& instruction : kernel.body) note(instruction.buffer);
  for (const ir::Store& store : kernel.stores) note(buffers[store.buffer].base);
  return found;
}

int64_t KernelGraph::estimate(const ir::Kernel& kernel, ir::AxisSet axes) const {
  ir::Expr points = 1;
  for (size_t axis = 0; axis < kernel.axes.size(); ++axis) {
    if ((axes >> axis & 1) != 0) points *= kernel.axes[axis].extent;
  }
  return estimate(points);
}

int64_t KernelGraph::rows_at_once(const ir::Kernel& kernel) const {
  constexpr int64_t kWidestStrip = 64;
  const ir::Dependence dependence(kernel);
  const ir::Instruction* largest = nullptr;
  int64_t most = 0;
  for (const ir::Instruction& load : kernel.body) {
    const int64_t points = load.buffer >= 0 ? estimate(kernel, dependence.axes(load.index)) : 0;
    if (points <= most) continue;
    largest = &load;
    most = points;
  }
  for (int axis = 0; largest != nullptr && axis < std::ssize(kernel.axes); ++axis) {
    if (!kernel.axes[axis].inner && stride_of(largest->index, axis) == ir::Expr(1))
      return std::clamp<int64_t>(estimate(kernel.axes[axis].extent), 1, kWidestStrip);
  }
  return 1;
}

bool suits_a_bundle(const ir::Kernel& kernel) {
  const auto is_fixed = [](const ir::Axis& axis) { return axis.extent.is_constant() && axis.extent != 0; };
  const auto is_symbolic = [](const auto& access) {
    bool found = false;
    for_each_leaf(access.index, [&](const ir::Atom& leaf) { found |= leaf.kind == ir::Atom::Kind::Symbol; });
    return found;
  };
  return !kernel.callee && !kernel.serial && !kernel.fallible() && std::ranges::all_of(kernel.axes, is_fixed) &&
         std::ranges::none_of(kernel.body, is_symbolic) && std::ranges::none_of(kernel.stores, is_symbolic);
}

void drop_unread_kernels(KernelGraph& graph) {
  std::vector<bool> is_read(graph.buffers.size());
  const auto is_wanted = [&](const ir::Store& it) { return is_read[it.buffer] || graph.buffers[it.buffer].escapes(); };
  std::vector<FusedKernel> kept;
  for (FusedKernel& fused : graph.kernels | std::views::reverse) {
    if (!fused.kernel.fallible() && std::ranges::none_of(fused.kernel.stores, is_wanted)) continue;
    for (const int buffer : graph.reads(fused.kernel)) is_read[buffer] = true;
    kept.push_back(std::move(fused));
  }
  graph.kernels.assign(std::make_move_iterator(kept.rbegin()), std::make_move_iterator(kept.rend()));
}

std::vector<int> localize_buffers(ir::Kernel& kernel, const std::vector<Buffer>& buffers) {
  std::vector<int> places;
  const auto rename = [&](int& buffer) {
    if (buffer < 0) return;
    const auto position = std::ranges::find(places, buffer) - places.begin();
    if (position == std::ssize(places)) {
      places.push_back(buffer);
      kernel.buffers.push_back(buffers[buffer].dtype);
    }
    buffer = static_cast<int>(position);
  };
  for (ir::Instruction& instruction : kernel.body) rename(instruction.buffer);
  for (ir::Store& store : kernel.stores) rename(store.buffer);
  return places;
}

bool can_overwrite(const ir::Kernel& kernel, const ir::Store& store, int buffer) {
  // A scatter may come to the same index twice, attention reads each element for many points, and a call anywhere.
  const bool once =
      !kernel.callee && kernel.kind != ir::Kernel::Kind::Scatter && kernel.kind != ir::Kernel::Kind::Attention;
  return std::ranges::all_of(kernel.body, [&](const ir::Instruction& load) {
    return load.buffer != buffer || (load.index == store.index && once);
  });
}

}  // namespace hagane::passes
