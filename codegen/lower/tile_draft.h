// What the heuristics for a contraction share.
#pragma once

#include "codegen/lower/accesses.h"

namespace hagane::codegen {

inline constexpr int64_t kMostBlockRows = 512;  // enough to make packing the columns a hundredth of the work
inline constexpr int kChainsInFlight = 8;       // two multipliers, with a latency of four
inline constexpr int64_t kSmallestTask = int64_t{1} << 17;  // multiplications

ir::AxisSet set_of(const AxisList& axes);

inline int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

/// A TileSchedule while it is chosen. Sizes are those at the hints.
struct TileDraft {
  using Access = Accesses::Access;

  TileDraft(const ir::Kernel& contraction, const Target& cpu, std::span<const int64_t> hints, Decider& decisions);

  bool decide_flag(std::string_view name, bool preferred) const;

  int64_t points(const AxisList& axes) const { return accesses.points(set_of(axes)); }
  bool is_static(const AxisList& axes) const { return ir::element_count(extents(kernel, axes)).is_constant(); }

  int64_t run_steps() const { return divide_up(points(schedule.steps), schedule.group); }
  int64_t all_steps() const { return points(schedule.runs) * run_steps(); }
  bool has_static_depth() const { return is_static(schedule.runs) && is_static(schedule.steps); }
  bool has_one_pass() const;

  std::vector<Access> stores() const;
  /// How many of `some` go element by element along the last of `axes`.
  int contiguous(const std::vector<Access>& some, const AxisList& axes) const;
  /// Whether each vector along `axes` lies in one piece.
  bool streams(const Access& access, const AxisList& axes) const;

  const ir::Kernel& kernel;
  const Target& target;
  Decider& decider;
  Accesses accesses;
  int bytes;  // of a sum
  TileSchedule schedule;
};

// The choices, each of which needs those before it.

/// Which factor is the rows, the tile of registers, and what is packed.
void choose_micro_kernel(TileDraft& draft);
/// The passes over the depth, the blocks that make tasks, and whether columns are asked for ahead.
void choose_cache_blocks(TileDraft& draft);
/// How the sums become results.
void choose_epilogue(TileDraft& draft);

}  // namespace hagane::codegen
