#include "codegen/work.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "codegen/tune/reach.h"
#include "ir/array.h"
#include "ir/callee.h"

namespace hagane::codegen {
namespace {

using Kind = ir::Instruction::Kind;

double total(const std::vector<double>& parts) { return std::reduce(parts.begin(), parts.end()); }

double points(const ir::Kernel& kernel, ir::AxisSet axes, std::span<const int64_t> symbols) {
  double count = 1;
  for (int axis = 0; axis < std::ssize(kernel.axes); ++axis) {
    if ((axes & ir::axis_bit(axis)) != 0) count *= highest(kernel.axes[axis].extent, symbols);
  }
  return count;
}

/// For each buffer.
std::vector<double> bytes_of(const ir::Kernel& kernel, std::span<const int64_t> symbols) {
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
  const std::vector<Reach> reaches = reach_of(kernel, symbols);
  std::vector<double> bytes(reaches.size());
  for (size_t i = 0; i < reaches.size(); ++i) {
    const auto size = static_cast<double>(reaches[i].end);
    bytes[i] = (std::min(read[i], size) + std::min(written[i], size)) * element_size(kernel.buffers[i]);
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

double operations_of(const ir::Kernel& kernel, std::span<const int64_t> symbols) {
  if (kernel.kind == ir::Kernel::Kind::Attention) return attention_operations(kernel, symbols);
  return kernel.kind == ir::Kernel::Kind::Contraction ? 2 * points(kernel, ~ir::AxisSet{0}, symbols) : 0;
}

bool moves_with(int symbol, const ir::Kernel& kernel, int buffer) {
  bool moves = false;
  const auto look = [&](const auto& access) {
    if (access.buffer != buffer) return;
    for_each_leaf(access.index,
                  [&](const ir::Atom& leaf) { moves |= leaf.kind == ir::Atom::Kind::Symbol && leaf.id == symbol; });
  };
  std::ranges::for_each(kernel.body, look);
  std::ranges::for_each(kernel.stores, look);
  return moves;
}

/// What the blocks of a batch share, such as the keys, counts once, and what stays within a piece not at all.
Work work_of_band(const passes::Band& band, std::span<const passes::Launch> launches, std::vector<int64_t> symbols) {
  const auto batches = static_cast<double>(evaluate(band.batches, symbols));
  const int64_t blocks = evaluate(band.blocks, symbols);
  const int block_symbol = band.first_symbol + 1;
  Work work;
  for (const passes::Launch& launch : launches) {
    std::vector<double> bytes(launch.buffers.size());
    for (int64_t block = 0; block < blocks; ++block) {
      symbols[block_symbol] = block;
      work.operations += batches * operations_of(launch.kernel, symbols);
      const std::vector<double> piece = bytes_of(launch.kernel, symbols);
      for (int i = 0; i < std::ssize(piece); ++i) {
        if (launch.buffers[i].space == passes::Placement::Space::Band) continue;
        bytes[i] = moves_with(block_symbol, launch.kernel, i) ? bytes[i] + piece[i] : std::max(bytes[i], piece[i]);
      }
    }
    work.bytes += batches * total(bytes);
  }
  return work;
}

/// The kernels of a branch or a loop count for themselves. Other callees are taken to touch all that they are given.
Work work_of_call(const ir::Kernel& kernel, std::span<const int64_t> symbols) {
  const ir::Callee& callee = *kernel.callee;
  Work work;
  if (callee.kind == ir::Callee::Kind::Branch || callee.kind == ir::Callee::Kind::Loop) return work;
  const ir::Sizes sizes = evaluate(kernel.callee_sizes, symbols);
  for (const std::vector<ir::TensorType>& types : {callee.operand_types(), callee.result_types()}) {
    for (const ir::TensorType& type : types) work.bytes += static_cast<double>(evaluate(byte_count(type), sizes));
  }
  return work;
}

}  // namespace

Work work_of(const passes::Plan& plan, int launch, std::span<const int64_t> symbols) {
  const passes::Launch& first = plan.launches[launch];
  std::vector<int64_t> all = plan.hints;
  std::copy_n(symbols.begin(), std::min(symbols.size(), all.size()), all.begin());
  if (first.kernel.callee) return work_of_call(first.kernel, all);
  if (first.band) return work_of_band(*first.band, std::span(plan.launches).subspan(launch, first.band->kernels), all);
  if (!first.bundle) return {total(bytes_of(first.kernel, all)), operations_of(first.kernel, all)};
  Work work;
  for (const std::vector<int64_t>& member : first.bundle->symbols_of_members())
    work.bytes += total(bytes_of(first.kernel, member));
  return work;
}

}  // namespace hagane::codegen
