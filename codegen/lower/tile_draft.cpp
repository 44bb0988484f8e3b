#include "codegen/lower/tile_draft.h"

#include <algorithm>

namespace hagane::codegen {

ir::AxisSet set_of(const AxisList& axes) {
  ir::AxisSet set = 0;
  for (const int axis : axes) set |= ir::axis_bit(axis);
  return set;
}

TileDraft::TileDraft(const ir::Kernel& contraction, const Target& cpu, std::span<const int64_t> hints,
                     Decider& decisions)
    : kernel(contraction),
      target(cpu),
      decider(decisions),
      accesses(kernel, hints),
      bytes(element_size(kernel.body[find_dot(kernel)].dtype)) {
  schedule.lanes = target.vector_bytes / std::max(bytes, 4);
}

bool TileDraft::decide_flag(std::string_view name, bool preferred) const {
  return decider.decide(name, preferred ? 1 : 0, {0, 1}) != 0;
}

bool TileDraft::has_one_pass() const {
  return has_static_depth() && points(schedule.runs) <= schedule.run_block && run_steps() <= schedule.step_block;
}

std::vector<TileDraft::Access> TileDraft::stores() const {
  return {accesses.all().begin(), accesses.all().begin() + std::ssize(kernel.stores)};
}

int TileDraft::contiguous(const std::vector<Access>& some, const AxisList& axes) const {
  return static_cast<int>(std::ranges::count_if(
      some, [&](const Access& access) { return !axes.empty() && accesses.is_contiguous(access, axes.back()); }));
}

bool TileDraft::streams(const Access& access, const AxisList& axes) const {
  ir::Expr joined = 1;
  for (size_t i = axes.size(); i-- > 0 && !divide_exactly(joined, schedule.lanes);
       joined *= kernel.axes[axes[i]].extent) {
    if (stride_of(access.index, axes[i]) != joined) return false;
  }
  return true;
}

TileSchedule choose_tiles(const ir::Kernel& kernel, const Target& target, std::span<const int64_t> hints,
                          Decider& decider) {
  TileDraft draft(kernel, target, hints, decider);
  choose_micro_kernel(draft);
  choose_cache_blocks(draft);
  choose_epilogue(draft);
  return std::move(draft.schedule);
}

}  // namespace hagane::codegen
