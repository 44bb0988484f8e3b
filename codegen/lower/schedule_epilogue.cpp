// Chooses how the sums of a contraction become its results.

#include <algorithm>

#include "codegen/lower/tile_draft.h"

namespace hagane::codegen {
namespace {

constexpr int64_t kShallowDepth = 192;
constexpr int64_t kLongestTileEpilogue = 8;  // instructions
constexpr int64_t kDeepestTileEpilogue = 512;

/// After a shallow product, waiting for the lines of a large result would be a good part of the time.
void choose_result_prefetch(TileDraft& draft) {
  const std::vector stores = draft.stores();
  if (draft.kernel.serial || !draft.has_static_depth() || draft.all_steps() > kShallowDepth ||
      draft.accesses.points(outer_axes(draft.kernel)) * draft.bytes < draft.target.l2_bytes / 8 ||
      draft.contiguous(stores, draft.schedule.columns.axes) < std::ssize(stores))
    return;
  draft.schedule.prefetch_results = draft.decide_flag("prefetch_results", true);
}

/// Whether no vector of the last panel lies wholly past the end of the columns.
bool fills_its_vectors(const TileDraft& draft) {
  const Side& columns = draft.schedule.columns;
  const ir::Expr count = ir::element_count(extents(draft.kernel, columns.axes));
  return divide_exactly(count, columns.tile) ||
         (count.is_constant() && count.constant() % columns.tile > columns.tile - draft.schedule.lanes);
}

/// Whether the epilogue is a few plain instructions on whole vectors, so that each register can have a copy of it.
bool has_short_epilogue(const TileDraft& draft) {
  const AxisList& columns = draft.schedule.columns.axes;
  const ir::AxisSet inner = inner_axes(draft.kernel);
  int64_t length = 0;
  for (int position = 0; position < std::ssize(draft.kernel.body); ++position) {
    const ir::Instruction& instruction = draft.kernel.body[position];
    const ir::AxisSet axes = draft.accesses.dependence().axes(position);
    if (axes == 0 || (axes & inner) != 0 || instruction.reduces()) continue;
    if (info(instruction.op).kind == ir::OpKind::Math || instruction.op == ir::Op::Philox) return false;
    ++length;
  }
  const auto is_cheap = [&](const Accesses::Access& access) {
    return (access.axes & inner) != 0 || (access.axes & set_of(columns)) == 0 || draft.streams(access, columns);
  };
  return length <= kLongestTileEpilogue && std::ranges::all_of(draft.accesses.all(), is_cheap);
}

/// The shallower a product, the more it gains if its sums skip scratch. A small one would not repay the longer code.
void choose_finish(TileDraft& draft) {
  const bool is_small = !draft.kernel.serial &&
                        draft.accesses.points(inner_axes(draft.kernel) | outer_axes(draft.kernel)) < kSmallestTask * 4;
  if (is_small || !draft.has_one_pass() || !draft.is_static(draft.schedule.rows.axes) || !fills_its_vectors(draft) ||
      !has_short_epilogue(draft))
    return;
  draft.schedule.finishes_tiles = draft.decide_flag("finish_tiles", draft.all_steps() <= kDeepestTileEpilogue);
}

}  // namespace

void choose_epilogue(TileDraft& draft) {
  choose_result_prefetch(draft);
  choose_finish(draft);
}

}  // namespace hagane::codegen
