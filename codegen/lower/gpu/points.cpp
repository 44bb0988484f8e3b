#include "codegen/lower/gpu/points.h"

#include <algorithm>

#include "codegen/lower/stages.h"

namespace hagane::codegen::gpu {
namespace {

using ir::Expr;
using ir::loop::Builder;
using ir::loop::Value;

/// The points of one thread, and the number of tasks.
struct Assignment {
  std::vector<Point> points;
  Expr tasks;
};

Assignment in_order(Builder& emit, const ir::Kernel& kernel, const MapSchedule& schedule) {
  const Items items(kernel, schedule.axes, schedule.lanes);
  Assignment assignment = {.tasks = ceil_div(items.count(), int64_t{schedule.threads} * schedule.unroll)};
  const Expr first = emit.task(assignment.tasks) * schedule.unroll * schedule.threads + emit.thread();
  for (int64_t i = 0; i < schedule.unroll; ++i)
    assignment.points.push_back(items.at(emit, Point(emit, kernel), first + i * schedule.threads));
  return assignment;
}

/// A warp covers a patch that is a whole sector of memory wide along both axes.
Assignment in_patches(Builder& emit, const ir::Kernel& kernel, const MapSchedule& schedule) {
  const int writers = schedule.lanes > 1 ? 4 : 8;
  const int readers = schedule.threads / writers;
  AxisList others(schedule.axes.begin(), schedule.axes.end() - 1);
  std::erase(others, schedule.read_axis);
  const Items written(kernel, {schedule.axes.back()}, schedule.lanes);
  const Items read(kernel, {schedule.read_axis}, 1);
  const Expr wide = ceil_div(written.count(), int64_t{writers} * schedule.unroll);
  const Expr high = ceil_div(read.count(), readers);

  Assignment assignment = {.tasks = count(kernel, others) * high * wide};
  const Expr task = emit.task(assignment.tasks);
  const Expr thread = emit.thread();
  const Point row = read.at(emit, Point(emit, kernel).at(others, floor_div(task, high * wide)),
                            mod(floor_div(task, wide), high) * readers + floor_div(thread, writers));
  for (int i = 0; i < schedule.unroll; ++i) {
    assignment.points.push_back(
        written.at(emit, row, (mod(task, wide) * schedule.unroll + i) * writers + mod(thread, writers)));
  }
  return assignment;
}

}  // namespace

Value below(Builder& emit, const Expr& a, const Expr& b) {
  return prove_lt(a, b) ? Value() : emit.apply(ir::Op::Lt, {emit.evaluate(a), emit.evaluate(b)});
}

Value both(Builder& emit, Value a, Value b) { return a && b ? emit.apply(ir::Op::And, {a, b}) : a ? a : b; }

Items::Items(const ir::Kernel& kernel, AxisList axes, int lanes)
    : axes_(std::move(axes)),
      lanes_(lanes),
      along_last_(axes_.empty() ? 1 : floor_div(kernel.axes[axes_.back()].extent, lanes)),
      count_(floor_div(gpu::count(kernel, axes_), lanes)) {}

Point Items::at(Builder& emit, const Point& from, const Expr& item) const {
  const Point guarded = from.only_if(below(emit, item, count_));
  if (lanes_ == 1) return guarded.at(axes_, item);
  const Expr along = axes_.size() == 1 ? item : mod(item, along_last_);
  return guarded.at({axes_.begin(), axes_.end() - 1}, floor_div(item, along_last_))
      .at({axes_.back()}, Lanes{along * lanes_, lanes_});
}

void compute_together(const ir::Kernel& kernel, std::span<Point> points, const std::vector<int>& needed) {
  using Kind = ir::Instruction::Kind;
  std::vector<bool> wanted(kernel.body.size());
  for (const int position : needed) wanted[position] = true;
  for (size_t position = wanted.size(); position-- > 0;) {
    if (!wanted[position] || kernel.body[position].reduces()) continue;
    for (const int input : inputs_of(kernel.body[position])) wanted[input] = true;
  }
  for (int position = 0; position < std::ssize(wanted); ++position) {
    if (!wanted[position] || kernel.body[position].kind != Kind::Load) continue;
    for (Point& point : points) point.value(position);
  }
  for (Point& point : points) {
    for (const int position : needed) point.value(position);
  }
}

void for_each_point(const ir::Kernel& kernel, const MapSchedule& schedule, const std::vector<int>& needed,
                    const std::function<void(Builder&, Point&)>& finish, Lowering& lowering) {
  Builder emit(lowering.buffers(), schedule.threads);
  auto [points, tasks] = (schedule.read_axis >= 0 ? in_patches : in_order)(emit, kernel, schedule);
  compute_together(kernel, points, needed);
  for (Point& point : points) finish(emit, point);
  lowering.add(std::move(emit).finish(tasks));
}

}  // namespace hagane::codegen::gpu
