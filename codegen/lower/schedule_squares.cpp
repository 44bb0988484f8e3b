// Finds the maps that transpose.

#include <algorithm>

#include "codegen/lower/accesses.h"

namespace hagane::codegen {

std::optional<SquareSchedule> choose_squares(const ir::Kernel& kernel, const Target& target,
                                             std::span<const int64_t> hints, Decider& decider) {
  if (kernel.kind != ir::Kernel::Kind::Map || kernel.fallible() || kernel.axes.size() < 2) return std::nullopt;
  const Accesses accesses(kernel, hints);
  const int lanes = target.vector_bytes / 4;
  // A smaller kernel finds its lines in cache when it comes back to them, and compiles sooner without the shuffles.
  if (4 * accesses.points(outer_axes(kernel)) <= target.l1_bytes) return std::nullopt;
  const auto long_axis = [&](const Accesses::Access& access) {
    int axis = static_cast<int>(kernel.axes.size()) - 1;
    while (axis >= 0 && (!accesses.is_contiguous(access, axis) || accesses.extent(axis) < lanes)) --axis;
    return axis;
  };

  SquareSchedule schedule = {.written_axis = long_axis(accesses.all().front()), .lanes = lanes};
  if (schedule.written_axis < 0) return std::nullopt;
  for (int position = 0; position < std::ssize(kernel.body); ++position) {
    if (kernel.body[position].kind != ir::Instruction::Kind::Load) continue;
    const Accesses::Access load = {kernel.body[position].index, accesses.dependence().axes(position)};
    const int axis = long_axis(load);
    if (axis < 0 || accesses.stride(load, schedule.written_axis).value_or(0) < lanes) continue;
    if (schedule.loads.empty()) schedule.read_axis = axis;
    if (axis == schedule.read_axis) schedule.loads.push_back(position);
  }
  if (schedule.loads.empty() || decider.decide("squares", 1, {0}) == 0) return std::nullopt;
  const ir::AxisSet plane = ir::axis_bit(schedule.read_axis) | ir::axis_bit(schedule.written_axis);
  schedule.others = accesses.by_stride(outer_axes(kernel) & ~plane, accesses.all());
  return schedule;
}

}  // namespace hagane::codegen
