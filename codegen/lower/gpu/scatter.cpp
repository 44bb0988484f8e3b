#include "codegen/lower/gpu/scatter.h"

#include <algorithm>
#include <limits>

#include "codegen/lower/accesses.h"
#include "codegen/lower/gpu/points.h"
#include "codegen/lower/gpu/sweep.h"
#include "codegen/lower/stages.h"
#include "ir/position.h"

namespace hagane::codegen::gpu {
namespace {

using ir::Expr;
using ir::Op;
using ir::loop::Builder;
using ir::loop::Value;

constexpr int64_t kShortRow = 8;
constexpr int64_t kManyRows = 1 << 16;

std::vector<int> needed_at_each_point(const ir::Kernel& kernel) {
  return plan_stages(kernel, /*cache_rows=*/false).passes.front().needed;
}

/// The axes along which the index moves by itself, and not through a checked value.
ir::AxisSet direct_axes(const ir::Kernel& kernel, const Expr& index) {
  ir::AxisSet axes = 0;
  for (int axis = 0; axis < std::ssize(kernel.axes); ++axis) axes |= depends_on(index, axis) ? ir::axis_bit(axis) : 0;
  return axes;
}

bool never_collides(const ir::Kernel& kernel, const ir::Store& store) {
  const AxisList inner = ordered_inner_axes(kernel);
  const std::optional<Expr> stride = stride_of(store.index, inner[0]);
  return inner.size() == 1 && ir::checks_in(store.index).empty() && stride && *stride != 0 && !stride->has_variables();
}

void combine_atomically(const ir::Kernel& kernel, const ir::Store& store, Op op, Lowering& lowering) {
  const auto update = [&](Builder& emit, Point& point) {
    emit.update(op, emit.buffer(store.buffer), point.address(store.index).index, point.value(store.value),
                point.condition());
  };
  const MapSchedule schedule = choose_map(kernel, outer_axes(kernel) | inner_axes(kernel), false, lowering);
  for_each_point(kernel, schedule, needed_at_each_point(kernel), update, lowering);
}

/// Each place that the checked values name gets a claim, which the last point that goes there wins.
void write_last(const ir::Kernel& kernel, const ir::Store& store, Lowering& lowering) {
  const ir::Dependence dependence(kernel);
  std::vector<int> checks = ir::checks_in(store.index);
  std::ranges::sort(checks);
  checks.erase(std::ranges::unique(checks).begin(), checks.end());
  ir::AxisSet axes = inner_axes(kernel);
  ir::Position place;
  ir::Shape places;
  for (const int check : checks) {
    axes |= dependence.axes(check);
    places.push_back(kernel.body[check].index);
    place.push_back(Expr::variable(ir::Kernel::checked_id(check), places.back()));
  }
  for (const int axis : axes_in(axes & outer_axes(kernel))) {
    places.push_back(kernel.axes[axis].extent);
    place.push_back(kernel.variable(axis));
  }
  const AxisList inner = ordered_inner_axes(kernel);
  ir::Position within_row;
  for (const int axis : inner) within_row.push_back(kernel.variable(axis));
  const Expr turn = flatten(within_row, extents(kernel, inner));
  const DType dtype = prove_le(turn, std::numeric_limits<int32_t>::max()) ? DType::Int32 : DType::Int64;
  const int claims = lowering.add_temporary(dtype, ir::element_count(places));

  const auto slot = [&](Point& point) { return point.locate(flatten(place, places)); };
  const auto ticket = [&](Builder& emit, Point& point) { return emit.cast(emit.evaluate(point.locate(turn)), dtype); };
  const auto clear = [&](Builder& emit, Point& point) {
    emit.store(emit.buffer(claims), slot(point), emit.constant({dtype, 0}), point.condition());
  };
  const auto outbid = [&](Builder& emit, Point& point) {
    emit.update(Op::Maximum, emit.buffer(claims), slot(point), ticket(emit, point), point.condition());
  };
  const auto write = [&](Builder& emit, Point& point) {
    const Value winner = emit.load(emit.buffer(claims), slot(point), 1, point.condition());
    point.only_if(emit.apply(Op::Eq, {winner, ticket(emit, point)})).store(store);
  };
  const ir::AxisSet all = outer_axes(kernel) | inner_axes(kernel);
  // With no rows, there are no indices to check either.
  lowering.for_sizes(is_less(0, count(kernel, axes_in(all))), [&] {
    const MapSchedule claiming = {.axes = axes_in(axes)};
    for_each_point(kernel, claiming, checks, clear, lowering);
    for_each_point(kernel, claiming, checks, outbid, lowering);
    for_each_point(kernel, choose_map(kernel, all, false, lowering), needed_at_each_point(kernel), write, lowering);
  });
}

}  // namespace

void lower_scatter(const ir::Kernel& kernel, Lowering& lowering) {
  if (inner_axes(kernel) == 0) return lower_sweep(kernel, lowering);
  const ir::Store& store = kernel.stores.front();
  if (never_collides(kernel, store)) {
    const auto write = [&](Builder& /*emit*/, Point& point) { point.store(store); };
    const MapSchedule schedule = choose_map(kernel, outer_axes(kernel) | inner_axes(kernel), true, lowering);
    return for_each_point(kernel, schedule, needed_at_each_point(kernel), write, lowering);
  }

  const bool can_share = store.combiner ? element_size(kernel.buffers[store.buffer]) > 1
                                        : (direct_axes(kernel, store.index) & inner_axes(kernel)) == 0;
  const bool wants_to = !prove_le(count(kernel, ordered_inner_axes(kernel)), kShortRow) &&
                        Accesses(kernel, lowering.hints()).points(outer_axes(kernel)) < kManyRows;
  if (!can_share || lowering.decider().decide("share_rows", wants_to ? 1 : 0, {0, 1}) == 0)
    return lower_rows(kernel, choose_serial_rows(kernel, lowering), lowering);
  if (store.combiner) return combine_atomically(kernel, store, *store.combiner, lowering);
  write_last(kernel, store, lowering);
}

}  // namespace hagane::codegen::gpu
