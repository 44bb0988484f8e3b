#include "passes/fusion/unroll_windows.h"

#include <algorithm>

#include "ir/position.h"
#include "passes/fusion/kernel_builder.h"

namespace hagane::passes {
namespace {

using ir::Expr;
using ir::Instruction;
using ir::Kernel;
using ir::Op;

constexpr int64_t kMostWindows = 7;
constexpr int64_t kLongestStride = 2;  // in taps
constexpr int64_t kMostInstructions = 320;
constexpr int64_t kMathInstructions = 16;
/// Of the domain. A smaller kernel would not repay the time that it takes to compile.
constexpr int64_t kFewestPoints = 1 << 16;

std::optional<Op> combiner_of(Op reduction) {
  if (reduction == Op::Sum) return Op::Add;
  if (reduction == Op::Amax) return Op::Maximum;
  return std::nullopt;
}

ir::Shape window_of(const Kernel& kernel) {
  ir::Shape window;
  for (const ir::Axis& axis : kernel.axes) {
    if (axis.inner) window.push_back(axis.extent);
  }
  return window;
}

/// The position of the kernel's only reduction, if it is over a constant window and gives all that is stored.
std::optional<int> find_reduction(const Kernel& kernel) {
  if (kernel.kind != Kernel::Kind::Reduction || kernel.fallible() ||
      std::ranges::count_if(kernel.body, &Instruction::reduces) != 1 ||
      !ir::element_count(window_of(kernel)).is_constant())
    return std::nullopt;
  const ir::Dependence dependence(kernel);
  const auto is_per_tap = [&](const ir::Store& store) {
    return ((dependence.axes(store.index) | dependence.axes(store.value)) & inner_axes(kernel)) != 0;
  };
  const auto reduce = std::ranges::find_if(kernel.body, &Instruction::reduces);
  if (!combiner_of(reduce->op) || std::ranges::any_of(kernel.stores, is_per_tap)) return std::nullopt;
  return static_cast<int>(reduce - kernel.body.begin());
}

/// The last outer axis along which the windows of a load overlap. Another must be left for the vectors.
std::optional<int> find_sliding_axis(const Kernel& kernel, const Expr& index) {
  std::optional<int> sliding;
  bool has_channels = false;
  for (int axis = 0; axis < std::ssize(kernel.axes); ++axis) {
    const std::optional<Expr> step = stride_of(index, axis);
    if (kernel.axes[axis].inner || !step || *step == 0) continue;
    has_channels |= *step == 1;
    for (int tap = 0; tap < std::ssize(kernel.axes) && *step != 1; ++tap) {
      const std::optional<Expr> spacing = kernel.axes[tap].inner ? stride_of(index, tap) : std::nullopt;
      for (int64_t taps = 1; spacing && taps < std::min(kernel.axes[tap].extent.constant(), kLongestStride + 1);
           ++taps) {
        if (*spacing * taps == *step) sliding = axis;
      }
    }
  }
  return has_channels ? sliding : std::nullopt;
}

/// How many windows along `axis` one point can take.
int64_t count_windows(const Kernel& kernel, int axis) {
  const ir::Dependence dependence(kernel);
  const int64_t taps = ir::element_count(window_of(kernel)).constant();
  if (taps > kMostInstructions) return 1;
  int64_t instructions = taps;
  for (int position = 0; position < std::ssize(kernel.body); ++position) {
    const Instruction& instruction = kernel.body[position];
    const int64_t copies = (dependence.axes(position) & inner_axes(kernel)) != 0 ? taps : 1;
    instructions += copies * (info(instruction.op).kind == ir::OpKind::Math ? kMathInstructions : 1);
  }
  int64_t count = std::min(kMostWindows, kMostInstructions / instructions);
  while (count > 1 && !divide_exactly(kernel.axes[axis].extent, count)) --count;
  return count;
}

Kernel unrolled(const Kernel& kernel, int reduction, int sliding, int64_t count) {
  const Instruction& reduce = kernel.body[reduction];
  const ir::Shape window = window_of(kernel);
  std::vector<ir::Axis> axes;
  std::vector<Expr> outer(kernel.axes.size());  // the old variables in terms of the new
  for (int axis = 0; axis < std::ssize(outer); ++axis) {
    const Expr extent = floor_div(kernel.axes[axis].extent, axis == sliding ? count : 1);
    if (kernel.axes[axis].inner || extent == 1) continue;
    outer[axis] = Expr::variable(static_cast<int>(axes.size()), extent);
    axes.push_back({extent});
  }
  KernelBuilder builder(Kernel::Kind::Map, std::move(axes));

  const auto at = [&](int64_t neighbour, int64_t tap) {
    std::vector<Expr> variables = outer;
    variables[sliding] = variables[sliding] * count + neighbour;
    const ir::Position place = ir::unflatten(tap, window);
    for (size_t axis = 0, inner = 0; axis < variables.size(); ++axis) {
      if (kernel.axes[axis].inner) variables[axis] = place[inner++];
    }
    return KernelCopier(kernel, std::move(variables), builder);
  };
  // One row of the filter at a time goes over all the windows, so that few values are alive.
  const int64_t width = window.back().constant();
  std::vector<int> totals(count, reduce.op == Op::Sum ? builder.constant({reduce.dtype, 0}) : -1);
  for (int64_t first = 0; first < ir::element_count(window).constant(); first += width) {
    for (int64_t neighbour = 0; neighbour < count; ++neighbour) {
      for (int64_t tap = first; tap < first + width; ++tap) {
        const int term = at(neighbour, tap).value(reduce.operands[0]);
        int& total = totals[neighbour];
        total = total < 0 ? term : builder.apply(*combiner_of(reduce.op), reduce.dtype, {total, term}, reduce.origin);
      }
    }
  }
  for (int64_t neighbour = 0; neighbour < count; ++neighbour) {
    KernelCopier epilogue = at(neighbour, 0);
    epilogue.replace(reduction, totals[neighbour]);
    epilogue.everything();
  }
  Kernel result = std::move(builder).finish();
  result.serial = kernel.serial;
  return result;
}

}  // namespace

void unroll_windows(KernelGraph& graph) {
  for (FusedKernel& fused : graph.kernels) {
    const Kernel& kernel = fused.kernel;
    const std::optional<int> reduction = find_reduction(kernel);
    if (!reduction || graph.estimate(kernel, inner_axes(kernel) | outer_axes(kernel)) < kFewestPoints) continue;
    std::optional<int> sliding;
    for (const Instruction& load : kernel.body) {
      if (load.buffer >= 0 && !sliding) sliding = find_sliding_axis(kernel, load.index);
    }
    const int64_t count = sliding ? count_windows(kernel, *sliding) : 1;
    if (count > 1) fused.kernel = unrolled(kernel, *reduction, *sliding, count);
  }
}

}  // namespace hagane::passes
