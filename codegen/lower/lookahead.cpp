#include "codegen/lower/lookahead.h"

#include "ir/position.h"

namespace hagane::codegen {
namespace {

using ir::Expr;
using Packing = Side::Packing;

constexpr int kLinesAlongDepth = 4;
/// Of a panel that is read in place. They are asked for together, since finding their address costs more than asking.
constexpr int kLinesOfPanel = 4;

/// A load that `position` is computed from. First operands are tried first.
const ir::Instruction& first_load(const ir::Kernel& kernel, int position) {
  std::vector<int> pending = {position};
  std::vector<bool> seen(kernel.body.size());
  while (!pending.empty()) {
    const ir::Instruction& instruction = kernel.body[pending.back()];
    const bool is_new = !seen[pending.back()];
    seen[pending.back()] = true;
    pending.pop_back();
    if (instruction.kind == ir::Instruction::Kind::Load) return instruction;
    if (is_new) pending.insert(pending.end(), instruction.operands.rbegin(), instruction.operands.rend());
  }
  ir::internal_error("there is nothing to prefetch");
}

bool lies_along_depth(const Side& side) {
  return side.packing == Packing::AlongRuns || side.packing == Packing::AcrossRuns;
}

}  // namespace

Lookahead::Lookahead(ir::loop::Builder& emit, const ir::Kernel& kernel, const TileSchedule& schedule, Point batch,
                     Stretch tiles, Depth depth)
    : emit_(emit),
      kernel_(kernel),
      schedule_(schedule),
      batch_(std::move(batch)),
      tiles_(std::move(tiles)),
      depth_(std::move(depth)),
      load_(first_load(kernel, schedule.columns.value)),
      line_(kLineBytes / element_size(load_.dtype)),
      segment_(lies_along_depth(schedule.columns) ? kLinesAlongDepth * line_ : schedule.columns.tile),
      steps_(schedule.columns.packing == Packing::None ? std::max<int64_t>(kLinesOfPanel * line_ / segment_, 1) : 1),
      asked_(emit.local(emit.constant({DType::Int64, 0}))) {
  const Side& columns = schedule.columns;
  const int64_t panels = columns.block / columns.tile;
  const int64_t run = schedule.step_block * schedule.group;  // in elements
  switch (columns.packing) {
    case Packing::None: grid_ = {panels, schedule.run_block, ir::ceil_div(run, steps_)}; break;
    case Packing::AlongTile: grid_ = {schedule.run_block, run, panels}; break;
    case Packing::Straight:
    case Packing::AlongRuns: grid_ = {columns.block, schedule.run_block, ir::ceil_div(run, segment_)}; break;
    case Packing::AcrossRuns: grid_ = {columns.block, 1, ir::ceil_div(schedule.run_block * run, segment_)}; break;
  }
}

void Lookahead::advance() const {
  const Side& rows = schedule_.rows;
  const Side& columns = schedule_.columns;
  const Expr segments = ir::element_count(grid_);
  const Expr strips = max(floor_div(min(ir::element_count(extents(kernel_, rows.axes)), rows.block), rows.tile), 1);
  const Expr calls =
      strips * (columns.block / columns.tile) * schedule_.run_block * ir::ceil_div(schedule_.step_block, kInterval);
  emit_.loop(ceil_div(segments, calls), [&](const Expr&) {
    const ir::loop::Value asked = emit_.get(asked_);
    emit_.if_any(emit_.apply(ir::Op::Lt, {asked, emit_.evaluate(segments)}), [&] {
      ask_for(emit_.variable(asked, segments));
      emit_.set(asked_, emit_.apply(ir::Op::Add, {asked, emit_.constant({DType::Int64, 1})}));
    });
  });
}

// In a block that is not full some segments lie past the end, which does a prefetch no harm.
void Lookahead::ask_for(const Expr& segment) const {
  const Side& columns = schedule_.columns;
  const ir::Position place = ir::unflatten(segment, grid_);
  const auto at = [&](const Expr& column, const Expr& run, const Expr& element) {
    return batch_.at(columns.axes, tiles_.start * columns.tile + column)
        .at(schedule_.runs, depth_.runs.start + run)
        .at(schedule_.steps, depth_.steps.start * schedule_.group + element);
  };
  const auto start = [&](int64_t step) {
    switch (columns.packing) {
      case Packing::None: return at(place[0] * columns.tile, place[1], place[2] * steps_ + step);
      case Packing::AlongTile: return at(place[2] * columns.tile, place[0], place[1]);
      case Packing::AlongRuns: return at(place[0], place[1], place[2] * segment_);
      default:
        return at(place[0], 0, 0)
            .at(interleaved_depth(schedule_), depth_.steps.start * schedule_.run_block + place[2] * segment_);
    }
  };
  for (int64_t step = 0; step < steps_; ++step) {
    Point point = start(step);
    for (int64_t offset = 0; offset < segment_; offset += line_) point.prefetch(load_.buffer, load_.index + offset);
  }
}

}  // namespace hagane::codegen
