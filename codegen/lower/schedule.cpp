#include "codegen/lower/schedule.h"

#include <algorithm>
#include <bit>

namespace hagane::codegen {

using ir::Instruction;
using ir::Kernel;

ir::Shape extents(const Kernel& kernel, const AxisList& axes) {
  ir::Shape shape;
  for (const int axis : axes) shape.push_back(kernel.axes[axis].extent);
  return shape;
}

AxisList axes_in(ir::AxisSet set) {
  AxisList axes;
  for (; set != 0; set &= set - 1) axes.push_back(std::countr_zero(set));
  return axes;
}

// A scan's index is the row-major place in its axes, so each one's stride divides those before it.
AxisList ordered_inner_axes(const Kernel& kernel) {
  AxisList axes = axes_in(inner_axes(kernel));
  const auto scan = std::ranges::find(kernel.body, Instruction::Kind::Scan, &Instruction::kind);
  if (scan == kernel.body.end()) return axes;
  const auto stride = [&](int axis) { return stride_of(scan->index, axis).value_or(0); };
  std::ranges::sort(axes, [&](int a, int b) { return a != b && divide_exactly(stride(a), stride(b)); });
  return axes;
}

int find_dot(const Kernel& kernel) {
  return static_cast<int>(std::ranges::find(kernel.body, Instruction::Kind::Dot, &Instruction::kind) -
                          kernel.body.begin());
}

}  // namespace hagane::codegen
