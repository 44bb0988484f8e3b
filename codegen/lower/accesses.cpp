#include "codegen/lower/accesses.h"

#include <algorithm>
#include <limits>

namespace hagane::codegen {

Accesses::Accesses(const ir::Kernel& kernel, std::span<const int64_t> hints)
    : kernel_(kernel), hints_(hints), dependence_(kernel) {
  for (const ir::Store& store : kernel.stores) all_.push_back({store.index, dependence_.axes(store.index)});
  for (const ir::Instruction& load : kernel.body) {
    if (load.kind == ir::Instruction::Kind::Load) all_.push_back({load.index, dependence_.axes(load.index)});
  }
}

std::vector<Accesses::Access> Accesses::feeding(int position) const {
  std::vector<Access> loads;
  std::vector<bool> needed(position + 1);
  needed[position] = true;
  for (; position >= 0; --position) {
    const ir::Instruction& instruction = kernel_.body[position];
    if (!needed[position]) continue;
    for (const int operand : instruction.operands) needed[operand] = true;
    if (instruction.kind == ir::Instruction::Kind::Load)
      loads.push_back({instruction.index, dependence_.axes(position)});
  }
  return loads;
}

int64_t Accesses::extent(int axis) const {
  const ir::Expr& extent = kernel_.axes[axis].extent;
  return std::max<int64_t>(extent.has_variables() ? extent.range().high : evaluate(extent, hints_), 1);
}

int64_t Accesses::points(ir::AxisSet axes) const {
  ir::Expr product = 1;
  for (int axis = 0; axis < std::ssize(kernel_.axes); ++axis) {
    if ((axes & ir::axis_bit(axis)) != 0) product *= extent(axis);
  }
  return product.constant();
}

std::optional<int64_t> Accesses::stride(const Access& access, int axis) const {
  const auto is_moved = [&](int check) { return (dependence_.axes(check) & ir::axis_bit(axis)) != 0; };
  const auto step = stride_of(access.index, axis);
  if (!step || step->has_variables() || std::ranges::any_of(ir::checks_in(access.index), is_moved)) return std::nullopt;
  return std::abs(evaluate(*step, hints_));
}

bool Accesses::is_contiguous(const Access& access, int axis) const {
  return stride(access, axis) && stride_of(access.index, axis) == ir::Expr(1);
}

AxisList Accesses::by_stride(ir::AxisSet axes, const std::vector<Access>& accesses) const {
  const auto largest =
      std::ranges::max_element(accesses, {}, [&](const Access& access) { return points(access.axes); });
  const auto key = [&](int axis) {
    const auto step = largest == accesses.end() ? 0 : stride(*largest, axis);
    // A symbolic stride is the greater of two that the hints make equal.
    const bool unit = largest != accesses.end() && is_contiguous(*largest, axis);
    return std::tuple(-step.value_or(std::numeric_limits<int64_t>::max()), unit, axis);
  };
  AxisList list;
  for (int axis = 0; axis < std::ssize(kernel_.axes); ++axis) {
    if ((axes & ir::axis_bit(axis)) != 0) list.push_back(axis);
  }
  std::ranges::sort(list, {}, key);
  return list;
}

}  // namespace hagane::codegen
