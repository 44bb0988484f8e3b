#include "codegen/lower/sweep.h"

#include <algorithm>
#include <map>

#include "codegen/lower/accumulator.h"
#include "codegen/lower/scan.h"
#include "codegen/lower/stages.h"

namespace hagane::codegen {
namespace {

using ir::Expr;

/// How many terms one lane adds up before they move to the float64 total.
constexpr int64_t kBlockSteps = 256;
/// How many points of a product of narrow factors are done in the time that memory takes to answer.
constexpr int64_t kPointsInFlight = 4096;

class Sweep {
 public:
  Sweep(const ir::Kernel& kernel, const SweepSchedule& schedule)
      : kernel_(kernel),
        schedule_(schedule),
        dependence_(kernel),
        stages_(plan_stages(kernel, schedule.cache_rows)),
        emit_(kernel.buffers),
        row_width_(schedule.along_rows ? schedule.width : Width()) {
    for (const int axis : schedule.inner) {
      const Expr& extent = kernel.axes[axis].extent;
      longest_row_.push_back(extent.has_variables() ? extent.range().high : extent);
    }
    if (!longest_row_.empty()) longest_row_.back() = ceil_div(longest_row_.back(), row_width_.lanes) * row_width_.lanes;
    const Expr cached =
        ir::element_count(longest_row_) * (schedule.along_rows ? schedule.row_block : schedule.width.wide());
    for (const Stage& pass : stages_.passes) {
      for (const int position : pass.saved)
        caches_.emplace(position, emit_.scratch(kernel.body[position].dtype, cached));
    }
  }

  /// The rows are cut into items, and a task is a run of items. With vectors across rows, an item is a chunk of the
  /// vector axis; otherwise it is one row.
  ir::loop::Function lower() && {
    AxisList rows = schedule_.outer;
    const bool across_rows = !schedule_.along_rows && !rows.empty();
    const AxisList vector_axis = across_rows ? AxisList{rows.back()} : AxisList();
    if (across_rows) rows.pop_back();
    const Width width = across_rows ? schedule_.width : Width();

    const Expr extent = ir::element_count(extents(kernel_, vector_axis));
    const Expr row_points = max(ir::element_count(longest_row_), 1);
    const Expr steps = ceil_div(schedule_.task_points, row_points * width.wide());
    const Expr chunks = across_rows ? ceil_div(extent, steps * width.wide()) : 1;
    const Expr items = ir::element_count(extents(kernel_, rows)) * chunks;
    const Expr run =
        chunks.is_constant() && chunks != 1 ? 1 : ceil_div(schedule_.task_points, row_points * max(extent, 1));
    const Expr tasks = ceil_div(items, run);

    const Expr first = emit_.task(tasks) * run;
    Point start(emit_, kernel_);
    hoist_for_all_rows(start);
    if (schedule_.row_block > 1) {
      emit_in_blocks(start, first, min(run, items - first));
      return std::move(emit_).finish(tasks);
    }
    emit_.loop(min(run, items - first), [&](const Expr& i) {
      Point row = start.at(rows, floor_div(first + i, chunks));
      hoist_for_all_rows(row);
      const auto chunk = chunks == 1 ? std::nullopt : std::optional(Chunk{mod(first + i, chunks), steps});
      const Columns columns = [&](const std::function<void(Point)>& body) {
        vector_loop(emit_, extent, width, chunk, [&](const Lanes& lanes) { body(row.at(vector_axis, lanes)); });
      };
      if (schedule_.turn_points == 0) return columns([&](Point point) { emit_row(std::move(point)); });
      emit_in_turns(row, columns, chunk ? chunk->index * steps * width.wide() : 0, (steps + 1) * width.wide());
    });
    return std::move(emit_).finish(tasks);
  }

 private:
  /// Runs the body at each vector of a task's columns.
  using Columns = std::function<void(const std::function<void(Point)>&)>;

  void hoist(Point& point, const std::vector<int>& needed, int stage) const { point.hoist(dependence_, needed, stage); }

  /// What only a pass needs may not exist if the row is empty.
  void hoist_for_all_rows(Point& point) const {
    if (!prove_le(1, ir::element_count(extents(kernel_, schedule_.inner)))) return;
    hoist(point, stages_.last.needed, 0);
    for (const Stage& pass : stages_.passes) hoist(point, pass.needed, 0);
  }

  void emit_row(Point row) {
    for (int stage = 0; stage < std::ssize(stages_.passes); ++stage) emit_pass(row, stage);
    finish_row(row);
  }

  /// For `count` rows from `first` on. The results of a block's reductions wait in scratch for the later passes.
  void emit_in_blocks(const Point& start, const Expr& first, const Expr& count) {
    const int64_t height = schedule_.row_block;
    emit_.loop(ceil_div(count, height), [&](const Expr& block) {
      std::map<int, ir::loop::Memory> results;
      const auto each_row = [&](const std::function<void(Point&, const Expr&)>& body) {
        emit_.loop(min(height, count - block * height), [&](const Expr& slot) {
          Point row = start.at(schedule_.outer, first + block * height + slot);
          for (const auto& [position, memory] : results) row.define(position, emit_.load(memory, slot));
          body(row, slot);
        });
      };
      for (int stage = 0; stage < std::ssize(stages_.passes); ++stage) {
        std::map<int, ir::loop::Memory> fresh;
        for (const int position : stages_.passes[stage].reductions)
          fresh.emplace(position, emit_.scratch(kernel_.body[position].dtype, height));
        each_row([&](Point& row, const Expr& slot) {
          emit_pass(row, stage, slot);
          for (const auto& [position, memory] : fresh) emit_.store(memory, slot, row.value(position));
        });
        results.merge(fresh);
      }
      if (!stages_.last.stores.empty()) each_row([&](Point& row, const Expr&) { finish_row(row); });
    });
  }

  void finish_row(Point& row) {
    // The body's order may have been chosen to spare registers.
    if (kernel_.kind == ir::Kernel::Kind::Map) {
      for (int position = 0; position < std::ssize(kernel_.body); ++position) row.value(position);
    }
    for (const int position : stages_.last.needed) row.value(position);
    for (const ir::Store& store : stages_.last.stores) row.store(store);
  }

  /// For one pass of sums along one axis. The task has at most `capacity` columns, from `first` on.
  void emit_in_turns(Point row, const Columns& columns, const Expr& first, const Expr& capacity) {
    const Stage& pass = stages_.passes.front();
    const int axis = schedule_.inner.front();
    const Expr extent = row.locate(kernel_.axes[axis].extent);
    const ir::loop::Memory totals = emit_.scratch(DType::Float64, capacity * std::ssize(pass.reductions));
    const auto place = [&](const Point& point, size_t i) { return capacity * i + point.lanes().first - first; };
    const int lanes = schedule_.width.lanes;
    emit_.loop(floor_div(capacity, lanes) * std::ssize(pass.reductions),
               [&](const Expr& i) { emit_.store(totals, i * lanes, emit_.constant({DType::Float64, 0}, lanes)); });

    emit_.loop(ceil_div(extent, schedule_.turn_points), [&](const Expr& turn) {
      columns([&](Point column) {
        const int count = column.lanes().count;
        std::vector<Accumulator> sums;
        sums.reserve(pass.reductions.size());
        for (const int position : pass.reductions)
          sums.emplace_back(emit_, kernel_, position, std::vector{count}, count, false);
        hoist(column, pass.needed, 0);
        emit_.loop(min(schedule_.turn_points, extent - turn * schedule_.turn_points), [&](const Expr& i) {
          Point point = column.at({axis}, turn * schedule_.turn_points + i);
          prefetch(point, axis, schedule_.turn_points, schedule_.outer.back());
          emit_point(point, pass, sums, 0);
        });
        for (size_t i = 0; i < sums.size(); ++i) {
          const ir::loop::Value sum = emit_.cast(sums[i].result(), DType::Float64);
          emit_.store(totals, place(column, i),
                      emit_.apply(ir::Op::Add, {emit_.load(totals, place(column, i), count), sum}));
        }
      });
    });

    columns([&](Point column) {
      for (size_t i = 0; i < pass.reductions.size(); ++i) {
        const ir::loop::Value total = emit_.load(totals, place(column, i), column.lanes().count);
        column.define(pass.reductions[i], emit_.cast(total, kernel_.body[pass.reductions[i]].dtype));
      }
      finish_row(column);
    });
  }

  /// `slot` is the place of the row in its block.
  void emit_pass(Point& row, int stage, const Expr& slot = 0) {
    const Stage& pass = stages_.passes[stage];
    std::vector<int> widths = {schedule_.along_rows ? row_width_.wide() : row.lanes().count};
    const bool has_tail = !divide_exactly(kernel_.axes[schedule_.inner.back()].extent, row_width_.wide());
    if (row_width_.unroll > 1 && has_tail) widths.push_back(row_width_.lanes);
    const bool blocked = !prove_le(ir::element_count(longest_row_), kBlockSteps * row_width_.wide());
    std::vector<Accumulator> accumulators;
    accumulators.reserve(pass.reductions.size());
    for (const int position : pass.reductions)
      accumulators.emplace_back(emit_, kernel_, position, widths, row.lanes().count, blocked, schedule_.grouping);

    scan_ = RunningScan::start(emit_, kernel_, row.lanes().count);
    const Expr points = row.locate(ir::element_count(extents(kernel_, schedule_.inner)));
    emit_.if_less(0, points, [&] { emit_nest(row, stage, accumulators, 0, slot); });
    for (size_t i = 0; i < accumulators.size(); ++i) row.define(pass.reductions[i], accumulators[i].result());
  }

  /// The loops over the inner axes from number `depth` on. `outside` is the place of those before in a cached row.
  void emit_nest(Point point, int stage, std::vector<Accumulator>& accumulators, size_t depth, const Expr& outside) {
    const Stage& pass = stages_.passes[stage];
    const AxisList axis = {schedule_.inner[depth]};
    const Expr extent = point.locate(kernel_.axes[axis[0]].extent);
    const Expr offset = outside * longest_row_[depth];
    if (depth == 0 || pass.restored.empty()) hoist(point, pass.needed, stage);
    if (depth + 1 < schedule_.inner.size()) {
      emit_.loop(extent,
                 [&](const Expr& i) { emit_nest(point.at(axis, i), stage, accumulators, depth + 1, offset + i); });
      return;
    }
    const bool chunked = std::ranges::any_of(accumulators, &Accumulator::is_blocked);
    emit_.loop(chunked ? ceil_div(extent, kBlockSteps * row_width_.wide()) : 1, [&](const Expr& block) {
      vector_loop(
          emit_, extent, row_width_, chunked ? std::optional(Chunk{block, kBlockSteps}) : std::nullopt,
          [&](const Lanes& lanes) { emit_point(point.at(axis, lanes), pass, accumulators, offset + lanes.first); });
      for (Accumulator& accumulator : accumulators) accumulator.end_block();
    });
  }

  int64_t rows_ahead() const {
    const Expr row = ir::element_count(longest_row_);
    const bool multiplies = kernel_.kind == ir::Kernel::Kind::Contraction && row.is_constant() && row != 0;
    return multiplies ? ir::ceil_div(kPointsInFlight, row).constant() : schedule_.row_block;
  }

  /// Asks for what the point will access when it is `distance` further along `axis`.
  void prefetch(Point& point, int axis, int64_t distance, int vector_axis) const {
    const auto ask_for = [&](int buffer, const Expr& index) {
      const std::optional<Expr> next = stride_of(index, axis);
      if (!next || *next == 0 || stride_of(index, vector_axis) != Expr(1) || !checks_in(index).empty()) return;
      const int line = kLineBytes / element_size(kernel_.buffers[buffer]);
      for (int lane = 0; lane < point.lanes().count; lane += line)
        point.prefetch(buffer, index + *next * distance + lane);
    };
    for (const ir::Instruction& load : kernel_.body) {
      if (load.kind == ir::Instruction::Kind::Load) ask_for(load.buffer, load.index);
    }
    for (const ir::Store& store : kernel_.stores) ask_for(store.buffer, store.index);
  }

  void emit_point(Point point, const Stage& pass, std::vector<Accumulator>& accumulators, const Expr& place) {
    const int lanes = point.lanes().count;
    const Expr cached = schedule_.along_rows ? place : place * lanes;
    for (const int position : pass.restored) point.define(position, emit_.load(caches_.at(position), cached, lanes));
    if (&pass - stages_.passes.data() == schedule_.prefetch_pass)
      prefetch(point, schedule_.outer.back(), rows_ahead(), schedule_.inner.back());
    if (scan_) scan_->step(point);
    for (const int position : pass.needed) point.value(position);
    for (const int position : pass.saved) emit_.store(caches_.at(position), cached, point.vector(position));
    for (Accumulator& accumulator : accumulators) accumulator.add(point);
    for (const ir::Store& store : pass.stores) point.store(store);
  }

  const ir::Kernel& kernel_;
  const SweepSchedule& schedule_;
  ir::Dependence dependence_;
  Stages stages_;
  ir::loop::Builder emit_;
  Width row_width_;
  ir::Shape longest_row_;  // the inner extents, with the last rounded up to whole vectors
  std::map<int, ir::loop::Memory> caches_;
  std::optional<RunningScan> scan_;  // over the row at hand
};

}  // namespace

ir::loop::Function lower_sweep(const ir::Kernel& kernel, const SweepSchedule& schedule) {
  return Sweep(kernel, schedule).lower();
}

}  // namespace hagane::codegen
