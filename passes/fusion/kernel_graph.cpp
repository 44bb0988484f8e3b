#include "passes/fusion/kernel_graph.h"

#include <algorithm>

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

bool can_overwrite(const ir::Kernel& kernel, const ir::Store& store, int buffer) {
  // A scatter may come to the same index twice.
  return std::ranges::all_of(kernel.body, [&](const ir::Instruction& load) {
    return load.buffer != buffer || (load.index == store.index && kernel.kind != ir::Kernel::Kind::Scatter);
  });
}

}  // namespace hagane::passes
