#include "codegen/lower/schedule_text.h"

#include <array>

namespace hagane::codegen {
namespace {

std::string names_of(const AxisList& axes) {
  std::string text;
  for (const int axis : axes) text += fmt::format("{}i{}", text.empty() ? "" : ", ", axis);
  return text.empty() ? "nothing" : text;
}

std::string describe(const Grouping& grouping) {
  return fmt::format("  multiplies groups of {} {} by {}\n", grouping.size(), grouping.elements[0],
                     grouping.elements[1]);
}

std::string describe(const Side& side) {
  constexpr std::array kPackings = {"read in place", "packed", "packed along the depth", "packed across the runs",
                                    "copied row by row"};
  return fmt::format("%{} over {}, {} to a task, {}", side.value, names_of(side.axes), side.block,
                     kPackings.at(static_cast<size_t>(side.packing)));
}

}  // namespace

std::string to_string(const SweepSchedule& schedule) {
  std::string text = fmt::format("sweep over {}", names_of(schedule.outer));
  if (!schedule.inner.empty()) text += fmt::format(", along {}", names_of(schedule.inner));
  text += fmt::format("\n  vectors: {} of {} lanes, {} the rows\n  points to a task: about {}\n", schedule.width.unroll,
                      schedule.width.lanes, schedule.along_rows ? "along" : "across", schedule.task_points);
  if (schedule.grouping) text += describe(*schedule.grouping);
  if (schedule.turn_points > 0) text += fmt::format("  columns advance by {} points in turn\n", schedule.turn_points);
  if (schedule.row_block > 1) text += fmt::format("  rows that go through a pass together: {}\n", schedule.row_block);
  if (schedule.prefetch_pass >= 0) text += fmt::format("  pass {} prefetches the next row\n", schedule.prefetch_pass);
  return text;
}

std::string to_string(const SquareSchedule& schedule) {
  return fmt::format("squares of {0} x {0}, read along i{1} and written along i{2}\n  around them: {3}\n",
                     schedule.lanes, schedule.read_axis, schedule.written_axis, names_of(schedule.others));
}

std::string to_string(const TileSchedule& schedule) {
  std::string text =
      fmt::format("tiles of {} x {} in vectors of {} lanes\n  rows: {}\n  columns: {}\n", schedule.rows.tile,
                  schedule.columns.tile, schedule.lanes, describe(schedule.rows), describe(schedule.columns));
  text += fmt::format("  depth: {} steps of {} to a pass\n", schedule.step_block, names_of(schedule.steps));
  if (schedule.group > 1) text += describe(Grouping{{schedule.rows.element, schedule.columns.element}});
  if (!schedule.runs.empty())
    text += fmt::format("  runs: {} of {} to a pass\n", schedule.run_block, names_of(schedule.runs));
  if (!schedule.batch.empty()) text += fmt::format("  batch: {}\n", names_of(schedule.batch));
  if (schedule.prefetch) text += "  prefetches the next columns\n";
  if (schedule.finishes_tiles) text += "  finishes each tile in its registers\n";
  if (schedule.prefetch_results) text += "  prefetches the results\n";
  return text;
}

std::string describe_decisions(const Decider& decider, const Choices& tuned) {
  std::string text;
  for (const auto& [name, value, others] : decider.decisions()) {
    text += fmt::format("  {} = {}{} {}\n", name, value, tuned.contains(name) ? " (tuned)" : "", ir::to_string(others));
  }
  return text.empty() ? text : "decisions, with their alternatives\n" + text;
}

}  // namespace hagane::codegen
