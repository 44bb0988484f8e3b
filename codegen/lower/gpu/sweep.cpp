#include "codegen/lower/gpu/sweep.h"

#include <algorithm>
#include <map>

#include "codegen/lower/accumulator.h"
#include "codegen/lower/gpu/partials.h"
#include "codegen/lower/gpu/points.h"
#include "codegen/lower/scan.h"
#include "codegen/lower/stages.h"

namespace hagane::codegen::gpu {
namespace {

using ir::Expr;
using ir::loop::Builder;
using ir::loop::Value;

/// How many terms one lane adds up before they move to the float64 total.
constexpr int64_t kBlockTerms = 256;
constexpr int kJoiningThreads = 256;

/// One function in which teams go through rows, or through one piece of each.
class RowWalk {
 public:
  RowWalk(const ir::Kernel& kernel, const RowSchedule& schedule, const Expr& pieces, Lowering& lowering)
      : kernel_(kernel),
        schedule_(schedule),
        dependence_(kernel),
        emit_(lowering.buffers(), schedule.teams.threads),
        team_(emit_, schedule.teams),
        rows_(kernel, schedule.outer, row_lanes()),
        points_(kernel, schedule.inner, schedule.lanes / row_lanes()),
        pieces_(pieces),
        blocks_(ceil_div(rows_.count(), schedule.teams.count())),
        task_(emit_.task(blocks_ * pieces)),
        item_((pieces == 1 ? task_ : mod(task_, blocks_)) * schedule.teams.count() + team_.number()),
        row_(rows_.at(emit_, Point(emit_, kernel), item_)),
        inside_(row_.only_if(below(emit_, 0, points_.count()))) {}

  Builder& emit() { return emit_; }
  const Team& team() const { return team_; }
  int row_lanes() const { return schedule_.teams.neighbours ? 1 : schedule_.lanes; }
  /// In row-major order of the outer axes, that of the first lane.
  Expr row_number() const { return item_ * row_lanes(); }
  Expr piece() const { return pieces_ == 1 ? 0 : floor_div(task_, blocks_); }
  Value row_exists() const { return row_.condition(); }

  void define(int position, Value value) {
    row_.define(position, value);
    inside_.define(position, value);
    for (Point& point : resident_) point.define(position, value);
  }

  /// Gives this thread's shares of the pass's reductions.
  std::vector<Team::Share> run_pass(const Stage& pass, int stage) {
    const int64_t stride = int64_t{schedule_.teams.size} * schedule_.unroll;
    const Expr steps = ceil_div(points_.count(), pieces_ * stride);
    const int64_t block_steps = kBlockTerms / schedule_.unroll;
    const bool blocked = !prove_le(steps, block_steps);
    std::vector<Accumulator> accumulators;
    accumulators.reserve(pass.reductions.size());
    for (const int position : pass.reductions)
      accumulators.emplace_back(emit_, kernel_, position, std::vector{schedule_.lanes}, row_lanes(), blocked);
    const auto scan = RunningScan::start(emit_, kernel_, row_lanes());

    const auto visit = [&](std::vector<Point>& points) {
      if (scan) {
        compute_together(kernel_, points, scan->operands());
        for (Point& point : points) scan->step(point);
      }
      compute_together(kernel_, points, pass.needed);
      for (Point& point : points) {
        for (Accumulator& accumulator : accumulators) accumulator.add(point);
        for (const ir::Store& store : pass.stores) point.store(store);
      }
    };
    // Pieces take turns, so that they all end together.
    const auto points_at = [&](const Expr& step) { return points_from((step * pieces_ + piece()) * stride); };
    if (steps == 1) {
      if (resident_.empty()) {
        inside_.hoist(dependence_, pass.needed, stage);
        resident_ = points_at(0);
      }
      visit(resident_);
    } else {
      inside_.hoist(dependence_, pass.needed, stage);
      const bool chunked = std::ranges::any_of(accumulators, &Accumulator::is_blocked);
      emit_.loop(chunked ? ceil_div(steps, block_steps) : 1, [&](const Expr& block) {
        emit_.loop(chunked ? min(block_steps, steps - block * block_steps) : steps, [&](const Expr& step) {
          std::vector<Point> points = points_at(block * block_steps + step);
          visit(points);
        });
        for (Accumulator& accumulator : accumulators) accumulator.end_block();
      });
    }

    std::vector<Team::Share> shares;
    for (size_t i = 0; i < accumulators.size(); ++i)
      shares.push_back({reducer_of(emit_, kernel_, pass.reductions[i]), accumulators[i].state()});
    return shares;
  }

  void finish_row(const Stage& last) {
    Point leader = row_.only_if(team_.leads());
    for (const int position : last.needed) leader.value(position);
    for (const ir::Store& store : last.stores) leader.store(store);
  }

  ir::loop::Function finish() && { return std::move(emit_).finish(blocks_ * pieces_); }

 private:
  std::vector<Point> points_from(const Expr& first) {
    std::vector<Point> points;
    points.reserve(schedule_.unroll);
    for (int64_t i = 0; i < schedule_.unroll; ++i)
      points.push_back(points_.at(emit_, inside_, first + i * schedule_.teams.size + team_.member()));
    return points;
  }

  const ir::Kernel& kernel_;
  const RowSchedule& schedule_;
  ir::Dependence dependence_;
  Builder emit_;
  Team team_;
  Items rows_;
  Items points_;
  Expr pieces_;
  Expr blocks_;  // for each piece
  Expr task_;
  Expr item_;  // among the rows
  Point row_;
  Point inside_;                 // what only the points need may not exist if there are none
  std::vector<Point> resident_;  // all of this thread's, with the values that earlier passes computed
};

/// Whether a value for the whole row may be written over one that its points have read.
bool overwrites_row(const ir::Kernel& kernel, const Stage& last) {
  return std::ranges::any_of(last.stores, [&](const ir::Store& store) {
    return std::ranges::any_of(kernel.body, [&](const ir::Instruction& load) {
      return load.kind == ir::Instruction::Kind::Load && load.index == store.index;
    });
  });
}

void lower_whole_rows(const ir::Kernel& kernel, const RowSchedule& schedule, const Stages& stages, Lowering& lowering) {
  RowWalk walk(kernel, schedule, 1, lowering);
  for (int stage = 0; stage < std::ssize(stages.passes); ++stage) {
    const Stage& pass = stages.passes[stage];
    std::vector<Team::Share> shares = walk.run_pass(pass, stage);
    walk.team().combine(shares);
    for (size_t i = 0; i < shares.size(); ++i)
      walk.define(pass.reductions[i], shares[i].reducer.result(shares[i].state));
  }
  if (schedule.teams.size > 1 && overwrites_row(kernel, stages.last)) walk.emit().barrier();
  walk.finish_row(stages.last);
  lowering.add(std::move(walk).finish());
}

/// Each pass is two functions: one over the pieces, and one that puts them together.
class SplitRows {
 public:
  SplitRows(const ir::Kernel& kernel, const RowSchedule& schedule, const Stages& stages, Lowering& lowering)
      : kernel_(kernel),
        schedule_(schedule),
        stages_(stages),
        lowering_(lowering),
        rows_(count(kernel, schedule.outer)) {}

  void lower() {
    for (int stage = 0; stage < std::ssize(stages_.passes); ++stage) {
      const Stage& pass = stages_.passes[stage];
      std::vector<Partials> partials;
      for (const int position : pass.reductions) {
        const ir::Instruction& reduction = kernel_.body[position];
        partials.emplace_back(lowering_, reduction.kind == ir::Instruction::Kind::Dot ? ir::Op::Sum : reduction.op,
                              kernel_.body[reduction.operands[0]].dtype, rows_, schedule_.pieces);
      }
      reduce_pieces(pass, stage, partials);
      const bool is_last = stage + 1 == std::ssize(stages_.passes);
      if (!is_last || !stages_.last.needed.empty()) join_pieces(pass, partials, is_last);
    }
  }

 private:
  void restore_results(RowWalk& walk) const {
    for (const auto& [position, buffer] : results_) {
      walk.define(position,
                  walk.emit().load(walk.emit().buffer(buffer), walk.row_number(), walk.row_lanes(), walk.row_exists()));
    }
  }

  void reduce_pieces(const Stage& pass, int stage, const std::vector<Partials>& partials) const {
    RowWalk walk(kernel_, schedule_, schedule_.pieces, lowering_);
    restore_results(walk);
    std::vector<Team::Share> shares = walk.run_pass(pass, stage);
    walk.team().combine(shares);
    const Value writes = both(walk.emit(), walk.row_exists(), walk.team().leads());
    for (size_t i = 0; i < shares.size(); ++i)
      partials[i].store(walk.emit(), walk.row_number(), walk.piece(), shares[i].state, writes);
    lowering_.add(std::move(walk).finish());
  }

  void join_pieces(const Stage& pass, const std::vector<Partials>& partials, bool is_last) {
    std::map<int, int> results;
    if (!is_last) {
      for (const int position : pass.reductions)
        results[position] = lowering_.add_temporary(kernel_.body[position].dtype, rows_);
    }
    const int most = kJoiningThreads / power_of_two(evaluate(rows_, lowering_.hints()), 1, 8);
    const int64_t likely_pieces = schedule_.pieces.is_constant() ? schedule_.pieces.constant() : 4 * most;
    const RowSchedule joining = {
        .outer = schedule_.outer,
        .teams = {.threads = kJoiningThreads, .size = partials.empty() ? 1 : power_of_two(likely_pieces / 4, 1, most)}};

    RowWalk walk(kernel_, joining, 1, lowering_);
    Builder& emit = walk.emit();
    restore_results(walk);
    std::vector<Team::Share> shares;
    shares.reserve(partials.size());
    for (const Partials& partial : partials)
      shares.push_back(partial.gather(emit, walk.team(), walk.row_number(), schedule_.pieces, walk.row_exists()));
    walk.team().combine(shares);
    for (size_t i = 0; i < shares.size(); ++i) {
      const Value result = shares[i].reducer.result(shares[i].state);
      walk.define(pass.reductions[i], result);
      if (is_last) continue;
      emit.store(emit.buffer(results.at(pass.reductions[i])), walk.row_number(), result,
                 both(emit, walk.row_exists(), walk.team().leads()));
    }
    if (is_last) walk.finish_row(stages_.last);
    lowering_.add(std::move(walk).finish());
    results_.merge(results);
  }

  const ir::Kernel& kernel_;
  const RowSchedule& schedule_;
  const Stages& stages_;
  Lowering& lowering_;
  Expr rows_;
  std::map<int, int> results_;  // the temporary of each reduction of the passes so far
};

}  // namespace

void lower_rows(const ir::Kernel& kernel, const RowSchedule& schedule, Lowering& lowering) {
  const Stages stages = plan_stages(kernel, /*cache_rows=*/false);
  const Expr splits = stages.passes.empty() ? 0 : is_less(1, schedule.pieces);
  lowering.for_sizes(1 - splits, [&] { lower_whole_rows(kernel, schedule, stages, lowering); });
  lowering.for_sizes(splits, [&] { SplitRows(kernel, schedule, stages, lowering).lower(); });
}

void lower_sweep(const ir::Kernel& kernel, Lowering& lowering) {
  if (inner_axes(kernel) != 0) return lower_rows(kernel, choose_rows(kernel, lowering), lowering);
  const Stage only = plan_stages(kernel, /*cache_rows=*/false).last;
  const auto store_all = [&](Builder& /*emit*/, Point& point) {
    for (const ir::Store& store : only.stores) point.store(store);
  };
  for_each_point(kernel, choose_map(kernel, outer_axes(kernel), true, lowering), only.needed, store_all, lowering);
}

}  // namespace hagane::codegen::gpu
