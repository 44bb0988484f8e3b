#include "passes/fusion/split_reductions.h"

#include <algorithm>
#include <bit>

#include "ir/position.h"
#include "passes/fusion/kernel_builder.h"
#include "passes/fusion/normalize_axes.h"

namespace hagane::passes {
namespace {

using ir::Expr;
using ir::Instruction;
using ir::Kernel;

constexpr int64_t kPieceElements = 1 << 15;
constexpr int64_t kEnoughRows = 16;

bool wants_splitting(const KernelGraph& graph, const Kernel& kernel) {
  if (kernel.kind != Kernel::Kind::Reduction || revisits_rows(kernel)) return false;
  const auto locates = [](const Instruction& it) { return it.op == ir::Op::Argmax || it.op == ir::Op::Argmin; };
  if (std::ranges::any_of(kernel.body, locates)) return false;
  const auto is_symbolic = [&](bool inner) {
    return std::ranges::any_of(kernel.axes,
                               [&](const ir::Axis& axis) { return axis.inner == inner && !axis.extent.is_constant(); });
  };
  // A lone symbolic row may turn out to have any length, whatever the hints say.
  const int64_t together = graph.rows_at_once(kernel);
  const bool long_rows = graph.estimate(kernel, inner_axes(kernel)) >= 2 * kPieceElements / together ||
                         (outer_axes(kernel) == 0 && is_symbolic(true));
  return long_rows && graph.estimate(kernel, outer_axes(kernel)) < kEnoughRows * together;
}

int longest_inner_axis(const KernelGraph& graph, const Kernel& kernel) {
  const auto length = [&](const ir::Axis& axis) {
    return axis.inner ? std::max(graph.estimate(axis.extent), axis.extent.is_constant() ? 0 : 2 * kPieceElements) : -1;
  };
  return static_cast<int>(std::ranges::max_element(kernel.axes, {}, length) - kernel.axes.begin());
}

int64_t piece_length(const KernelGraph& graph, const Kernel& kernel, int cut) {
  const int64_t beside = std::max<int64_t>(graph.estimate(kernel, inner_axes(kernel) & ~ir::axis_bit(cut)), 1) *
                         graph.rows_at_once(kernel);
  return static_cast<int64_t>(std::bit_floor<uint64_t>(std::max<int64_t>(kPieceElements / beside, 1)));
}

/// A symbolic extent may have a bound that leaves nothing to split.
bool fits_one_piece(const KernelGraph& graph, const Kernel& kernel) {
  const int cut = longest_inner_axis(graph, kernel);
  return prove_le(kernel.axes[cut].extent, piece_length(graph, kernel, cut));
}

std::array<Kernel, 2> split(KernelGraph& graph, const Kernel& kernel) {
  const int cut = longest_inner_axis(graph, kernel);
  const Expr& length = kernel.axes[cut].extent;
  const int64_t step = piece_length(graph, kernel, cut);
  const Expr count = ceil_div(length, step);
  const Expr piece = Expr::variable(static_cast<int>(kernel.axes.size()), count);

  // Both kernels keep the numbers of the axes, and have the pieces as one more.
  std::vector<ir::Axis> axes = kernel.axes;
  axes[cut].extent = min(step, length - piece * step);
  axes.push_back({count});
  KernelBuilder pieces(kernel.kind, axes);
  std::vector<Expr> variables = pieces.kernel().variables();
  variables[cut] += piece * step;
  KernelCopier to_pieces(kernel, variables, pieces);

  ir::Shape partial_shape;
  for (ir::Axis& axis : axes) partial_shape.push_back(axis.extent = axis.inner ? 1 : axis.extent);
  axes.back().inner = true;
  KernelBuilder total(kernel.kind, axes);
  KernelCopier to_total(kernel, total.kernel().variables(), total);
  // One piece's results lie together, so that columns stay columns.
  ir::Position place = total.kernel().variables();
  std::ranges::rotate(place, place.end() - 1);
  std::ranges::rotate(partial_shape, partial_shape.end() - 1);
  const Expr partial_index = flatten(place, partial_shape);

  const ir::Dependence dependence(kernel);
  const auto is_per_point = [&](ir::AxisSet varies) { return (varies & inner_axes(kernel)) != 0; };
  for (int position = 0; position < std::ssize(kernel.body); ++position) {
    Instruction instruction = kernel.body[position];
    if (instruction.fallible) (is_per_point(dependence.axes(position)) ? to_pieces : to_total).value(position);
    if (instruction.kind != Instruction::Kind::Reduce) continue;
    const int partial = graph.add_buffer({.dtype = instruction.dtype, .elements = ir::element_count(partial_shape)});
    pieces.store({partial, partial_index, to_pieces.value(position)});
    instruction.operands = {total.load(partial, instruction.dtype, partial_index)};
    to_total.replace(position, total.add(std::move(instruction)));
  }
  for (const ir::Store& store : kernel.stores)
    (is_per_point(dependence.axes(store.index)) ? to_pieces : to_total).store(store);
  return {std::move(pieces).finish(), std::move(total).finish()};
}

}  // namespace

void split_reductions(KernelGraph& graph) {
  std::vector<FusedKernel> kernels;
  for (FusedKernel& fused : graph.kernels) {
    if (!wants_splitting(graph, fused.kernel) || fits_one_piece(graph, fused.kernel)) {
      kernels.push_back(std::move(fused));
      continue;
    }
    auto [pieces, total] = split(graph, fused.kernel);
    kernels.push_back({std::move(pieces), std::move(fused.refusals)});
    kernels.push_back({normalize_axes(std::move(total))});
  }
  graph.kernels = std::move(kernels);
}

}  // namespace hagane::passes
