#include "passes/fusion/partial_sums.h"

#include <algorithm>

#include "ir/position.h"
#include "passes/fusion/kernel_builder.h"
#include "passes/fusion/normalize_axes.h"

namespace hagane::passes {
namespace {

using ir::Expr;
using ir::Instruction;
using ir::Kernel;
using ir::Op;

int position_of_dot(const Kernel& kernel) {
  return static_cast<int>(std::ranges::find(kernel.body, Instruction::Kind::Dot, &Instruction::kind) -
                          kernel.body.begin());
}

}  // namespace

std::vector<int> multiplied_buffers(const Kernel& contraction) {
  KernelBuilder product(contraction.kind, contraction.axes);
  KernelCopier(contraction, contraction.variables(), product).value(position_of_dot(contraction));
  std::vector<int> buffers;
  for (const Instruction& load : product.kernel().body) {
    if (load.buffer >= 0) buffers.push_back(load.buffer);
  }
  return buffers;
}

std::array<Kernel, 2> split_off_epilogue(KernelGraph& graph, const Kernel& contraction, const Strand& strand) {
  const int position = position_of_dot(contraction);
  const Instruction& dot = contraction.body[position];
  std::vector<ir::Axis> axes = contraction.axes;
  ir::Position result = contraction.variables();
  ir::Shape shape;
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    if (axes[axis].inner) {
      axes[axis] = {1};
      result[axis] = 0;
    }
    shape.push_back(axes[axis].extent);
  }
  const Expr elements = ir::element_count(shape);
  const int buffer = graph.add_buffer({.dtype = dot.dtype, .elements = strand.count * elements});

  KernelBuilder sums(contraction.kind, contraction.axes);
  const Expr place = strand.number * elements + ir::flatten(result, shape);
  int sum = KernelCopier(contraction, contraction.variables(), sums).value(position);
  if (strand.blocks_before != 0) {
    const int continues =
        sums.apply(Op::Lt, DType::Bool, {sums.index(0), sums.index(strand.blocks_before)}, dot.origin);
    const int total = sums.apply(Op::Add, dot.dtype, {sums.load(buffer, dot.dtype, place), sum}, dot.origin);
    sum = sums.apply(Op::Select, dot.dtype, {continues, total, sum}, dot.origin);
  }
  sums.store({buffer, place, sum});

  const bool several = strand.count != 1;
  if (several) axes.push_back({strand.count, true});
  KernelBuilder rest(several ? Kernel::Kind::Reduction : Kernel::Kind::Map, axes);
  const Expr number = several ? rest.kernel().variables().back() : 0;
  int total = rest.load(buffer, dot.dtype, number * elements + ir::flatten(result, shape));
  if (several) {
    total = rest.add({.kind = Instruction::Kind::Reduce,
                      .dtype = dot.dtype,
                      .op = Op::Sum,
                      .operands = {total},
                      .origin = dot.origin});
  }
  KernelCopier epilogue(contraction, result, rest);
  epilogue.replace(position, total);
  epilogue.everything();
  return {std::move(sums).finish(), normalize_axes(std::move(rest).finish())};
}

}  // namespace hagane::passes
