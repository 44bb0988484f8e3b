#include "codegen/lower/gpu/tile_feed.h"

#include <utility>

#include "codegen/lower/gpu/points.h"

namespace hagane::codegen::gpu {
namespace {

using ir::Expr;
using ir::Instruction;
using ir::loop::Value;

void start_loads(const ir::Kernel& kernel, Point& point, int position) {
  std::vector<bool> needed(position + 1);
  for (needed[position] = true; position >= 0; --position) {
    if (!needed[position]) continue;
    for (const int operand : kernel.body[position].operands) needed[operand] = true;
    if (kernel.body[position].kind == Instruction::Kind::Load) point.value(position);
  }
}

}  // namespace

Feed::Feed(ir::loop::Builder& emit, const ir::Kernel& kernel, const Product& product, const Factor& factor, Expr first)
    : emit_(emit), kernel_(kernel), product_(product), factor_(factor), first_(std::move(first)) {}

Point Feed::locate(const Point& batch, const Expr& across, const Expr& deep) const {
  const int deep_lanes = factor_.along_depth ? factor_.lanes : 1;
  const int across_lanes = factor_.lanes / deep_lanes;
  const Items side(kernel_, factor_.axes, across_lanes);
  Expr item = floor_div(first_ + across, across_lanes);
  if (!prove_lt(item, side.count())) item = emit_.variable(emit_.evaluate(min(item, side.count() - 1)), side.count());
  Point point =
      Items(kernel_, product_.depth, deep_lanes).at(emit_, side.at(emit_, batch, item), floor_div(deep, deep_lanes));
  for (const int guard : factor_.guards) point = point.only_if(point.value(guard));
  return point;
}

void Feed::begin(const Point& batch, const SharedTile& tile, const Expr& start) {
  const Instruction& source = kernel_.body[factor_.value];
  tile.deal(factor_.lanes, [&](const Expr& row, const Expr& column, Value exists) {
    Point point = factor_.along_depth ? locate(batch, row, start + column) : locate(batch, column, start + row);
    if (!factor_.is_copy) {
      pending_.push_back({row, column, exists, point.only_if(exists)});
      return start_loads(kernel_, pending_.back().point, factor_.value);
    }
    emit_.if_any(exists ? exists : emit_.constant({DType::Bool, true}), [&] {
      tile.copy_async(row, column, emit_.buffer(source.buffer), point.address(source.index).index, factor_.lanes,
                      point.condition());
    });
  });
}

void Feed::end(const SharedTile& tile) {
  for (auto& [row, column, exists, point] : std::exchange(pending_, {})) {
    Value value = emit_.cast(point.vector(factor_.value), tile.dtype());
    if (point.condition() && kernel_.body[factor_.value].kind != Instruction::Kind::Load)
      value = emit_.apply(ir::Op::Select, {point.condition(), value, emit_.constant({tile.dtype(), 0})});
    tile.store(row, column, value, exists);
  }
}

}  // namespace hagane::codegen::gpu
