#include "codegen/lower/lower.h"

#include <algorithm>

#include "codegen/lower/blocks/blocks.h"
#include "codegen/lower/schedule_text.h"
#include "codegen/lower/sort.h"
#include "codegen/lower/squares.h"
#include "codegen/lower/sweep.h"
#include "codegen/lower/tiles.h"

namespace hagane::codegen {
namespace {

using ir::Expr;

/// With so few rows or columns, packing the other side would cost more than the multiplication.
constexpr int64_t kThin = 2;
constexpr int64_t kSmallestTiledResult = 32;

/// 1 at the sizes at which a contraction is worth tiles, and 0 at the others.
Expr wants_tiles(const ir::Kernel& kernel, const TileSchedule& schedule) {
  const Expr m = ir::element_count(extents(kernel, schedule.rows.axes));
  const Expr n = ir::element_count(extents(kernel, schedule.columns.axes));
  return prove_lt(m * n, kSmallestTiledResult) ? 0 : min(max(min(m, n) - kThin, 0), 1);
}

template <class Schedule>
Schedule noted(Schedule schedule, const Decider& decider) {
  if (decider.notes != nullptr) *decider.notes += to_string(schedule);
  return schedule;
}

}  // namespace

std::vector<ir::loop::Function> lower(const ir::Kernel& kernel, const Target& target, std::span<const int64_t> hints,
                                      Decider& decider) {
  std::vector<ir::loop::Function> functions;
  if (std::ranges::any_of(kernel.axes, [](const ir::Axis& axis) { return !axis.inner && axis.extent == 0; }))
    return functions;

  if (kernel.callee && kernel.callee->kind != ir::Callee::Kind::Blocks) return functions;
  if (kernel.callee) return {lower_blocks(kernel, target, hints)};
  if (kernel.kind == ir::Kernel::Kind::Sort) return {lower_sort(kernel)};
  if (const auto squares = choose_squares(kernel, target, hints, decider))
    return {lower_squares(kernel, noted(*squares, decider))};

  Expr tiled = 0;
  if (kernel.kind == ir::Kernel::Kind::Contraction) {
    const TileSchedule schedule = choose_tiles(kernel, target, hints, decider);
    tiled = wants_tiles(kernel, schedule);
    if (tiled != 0) functions.emplace_back(lower_tiles(kernel, noted(schedule, decider))).tasks *= tiled;
  }
  if (tiled != 1) {
    const SweepSchedule schedule = choose_sweep(kernel, target, hints, decider);
    functions.emplace_back(lower_sweep(kernel, noted(schedule, decider))).tasks *= 1 - tiled;
  }
  return functions;
}

}  // namespace hagane::codegen
