#include "tools/command/work.h"

#include <algorithm>
#include <vector>

#include "codegen/tune/reach.h"

namespace hagane::command {
namespace {

using Kind = ir::Instruction::Kind;

double points(const ir::Kernel& kernel, ir::AxisSet axes, std::span<const int64_t> symbols) {
  double count = 1;
  for (int axis = 0; axis < std::ssize(kernel.axes); ++axis) {
    if ((axes & ir::axis_bit(axis)) != 0) count *= codegen::highest(kernel.axes[axis].extent, symbols);
  }
  return count;
}

double bytes_of(const ir::Kernel& kernel, std::span<const int64_t> symbols) {
  const ir::Dependence dependence(kernel);
  std::vector<double> read(kernel.buffers.size());
  std::vector<double> written(kernel.buffers.size());
  for (const ir::Instruction& load : kernel.body) {
    if (load.kind == Kind::Load) read[load.buffer] += points(kernel, dependence.axes(load.index), symbols);
  }
  for (const ir::Store& store : kernel.stores) {
    const double count = points(kernel, dependence.axes(store.index), symbols);
    written[store.buffer] += count;
    if (store.combiner) read[store.buffer] += count;
  }
  const std::vector<codegen::Reach> reaches = codegen::reach_of(kernel, symbols);
  double bytes = 0;
  for (size_t i = 0; i < reaches.size(); ++i) {
    const auto size = static_cast<double>(reaches[i].end);
    bytes += (std::min(read[i], size) + std::min(written[i], size)) * element_size(kernel.buffers[i]);
  }
  return bytes;
}

/// The backward pass has five products to the forward pass's two.
double attention_operations(const ir::Kernel& kernel, std::span<const int64_t> symbols) {
  const ir::Instruction& attend = *std::ranges::find(kernel.body, Kind::Attend, &ir::Instruction::kind);
  const int depth_axis = static_cast<int>(kernel.axes.size()) - 2;
  const double pairs = points(kernel, ir::axis_bit(depth_axis) - 1, symbols) / (attend.causal ? 2 : 1);
  const double depth = points(kernel, ir::axis_bit(depth_axis), symbols);
  const double width = points(kernel, ir::axis_bit(depth_axis + 1), symbols);
  return 2 * pairs * (attend.op == ir::Op::Attention ? depth + width : 3 * depth + 2 * width);
}

}  // namespace

Work work_of(const passes::Launch& launch, std::span<const int64_t> symbols) {
  const ir::Kernel& kernel = launch.kernel;
  Work work;
  if (launch.bundle) {
    for (const std::vector<int64_t>& member : launch.bundle->symbols_of_members())
      work.bytes += bytes_of(kernel, member);
    return work;
  }
  work.bytes = bytes_of(kernel, symbols);
  if (kernel.kind == ir::Kernel::Kind::Contraction) work.operations = 2 * points(kernel, ~ir::AxisSet{0}, symbols);
  if (kernel.kind == ir::Kernel::Kind::Attention) work.operations = attention_operations(kernel, symbols);
  return work;
}

}  // namespace hagane::command
