#include "codegen/lower/gpu/scan.h"

#include <algorithm>

#include "codegen/lower/accesses.h"
#include "codegen/lower/gpu/partials.h"
#include "codegen/lower/gpu/points.h"
#include "codegen/lower/gpu/sweep.h"
#include "codegen/lower/number.h"
#include "codegen/lower/stages.h"

namespace hagane::codegen::gpu {
namespace {

using ir::Expr;
using ir::Op;
using ir::loop::Builder;
using ir::loop::kWarpThreads;
using ir::loop::Value;
using State = Reducer::State;

constexpr int64_t kRun = 4;  // consecutive points that a thread takes at a time
constexpr int kLargestTeam = 256;
constexpr int64_t kShortRow = 16;
constexpr int64_t kManyRows = 1 << 13;

/// A scan as the prefixes of a reduction. The last maximum is the first by negated places.
struct Prefixes {
  int position;
  Op op;
  DType dtype;
  AxisList outer;
  AxisList inner;
  Teams teams;
};

/// One function in which teams go through rows, or through one piece of each.
class PrefixWalk {
 public:
  PrefixWalk(const ir::Kernel& kernel, const Prefixes& prefixes, const Expr& pieces, Lowering& lowering)
      : kernel_(kernel),
        prefixes_(prefixes),
        scan_(kernel.body[prefixes.position]),
        emit_(lowering.buffers(), prefixes.teams.threads),
        team_(emit_, prefixes.teams),
        reducer_(emit_, prefixes.op, prefixes.dtype),
        rows_(kernel, prefixes.outer, 1),
        points_(kernel, prefixes.inner, 1),
        steps_(ceil_div(points_.count(), pieces * kRun * team_.size())),
        tasks_(ceil_div(rows_.count(), prefixes.teams.count()) * pieces),
        task_(emit_.task(tasks_)),
        piece_(mod(task_, pieces)),
        row_number_(floor_div(task_, pieces) * prefixes.teams.count() + team_.number()),
        row_(rows_.at(emit_, Point(emit_, kernel), row_number_)) {}

  ir::loop::Function reduce_piece(const Partials& partials) && {
    const Reducer::Partial total = reducer_.partial(reducer_.identity(1));
    emit_.loop(steps_, [&](const Expr& step) {
      std::vector<Point> points = run_at(step);
      reducer_.set(total, reducer_.combine(prefixes_of(points).back(), reducer_.get(total)));
    });
    Team::Share share = {reducer_, reducer_.get(total)};
    team_.combine({&share, 1});
    partials.store(emit_, row_number_, piece_, share.state, both(emit_, row_.condition(), team_.leads()));
    return std::move(emit_).finish(tasks_);
  }

  /// `earlier` has the totals of the pieces, if there are several.
  ir::loop::Function scan_piece(const Partials* earlier) && {
    Team::Share start = {reducer_, reducer_.identity(1)};
    if (earlier != nullptr) {
      start = earlier->gather(emit_, team_, row_number_, piece_, row_.condition());
      team_.combine({&start, 1});
    }
    const Stages stages = plan_stages(kernel_, /*cache_rows=*/false);
    const Reducer::Partial carry = reducer_.partial(start.state);
    emit_.loop(steps_, [&](const Expr& step) {
      std::vector<Point> points = run_at(step);
      const std::vector<State> own = prefixes_of(points);
      const State before = advance(own.back(), carry);
      for (size_t i = 0; i < points.size(); ++i) {
        const Value result = reducer_.result(reducer_.combine(own[i], before));
        points[i].define(prefixes_.position, reducer_.locates() ? emit_.apply(Op::Neg, {result}) : result);
      }
      for (const Stage& pass : stages.passes) {
        compute_together(kernel_, points, pass.needed);
        for (Point& point : points) std::ranges::for_each(pass.stores, [&](const ir::Store& it) { point.store(it); });
      }
    });
    return std::move(emit_).finish(tasks_);
  }

 private:
  std::vector<Point> run_at(const Expr& step) {
    const Expr first = ((piece_ * steps_ + step) * team_.size() + team_.member()) * kRun;
    std::vector<Point> points;
    points.reserve(kRun);
    for (int64_t i = 0; i < kRun; ++i) points.push_back(points_.at(emit_, row_, first + i));
    return points;
  }

  std::vector<State> prefixes_of(std::vector<Point>& points) {
    compute_together(kernel_, points, scan_.operands);
    emit_.set_origin(scan_.origin);
    std::vector<State> prefixes;
    for (Point& point : points) {
      const Value place = reducer_.locates() ? emit_.evaluate(-point.locate(scan_.index)) : Value();
      const State term =
          reducer_.select(point.condition(), {point.value(scan_.operands.back()), place}, reducer_.identity(1));
      prefixes.push_back(prefixes.empty() ? term : reducer_.combine(term, prefixes.back()));
    }
    return prefixes;
  }

  /// Gives the reduction of all that comes before this thread's `total`, and adds those of the whole team to `carry`.
  State advance(State total, const Reducer::Partial& carry) {
    const int width = std::min(team_.size(), kWarpThreads);
    const Number lane(emit_, emit_.evaluate(mod(emit_.thread(), kWarpThreads)));
    const Number rank(emit_, emit_.evaluate(mod(team_.member(), width)));
    const auto from = [&](const State& state, Number thread) {
      return reducer_.each(state, [&](Value mine) { return emit_.exchange(mine, (thread & 31).value()); });
    };
    const auto behind = [&](const State& state, int distance) {
      return reducer_.select((rank < distance).value(), reducer_.identity(1), from(state, lane - distance));
    };
    for (int distance = 1; distance < width; distance *= 2) total = reducer_.combine(total, behind(total, distance));

    State so_far = reducer_.get(carry);
    State before = so_far;
    if (const int warps = team_.size() / width; warps == 1) {
      so_far = reducer_.combine(from(total, lane | (width - 1)), so_far);
    } else {
      const StateArray totals = StateArray::in_scratch(emit_, reducer_, prefixes_.teams.threads / width);
      const Expr warp = floor_div(team_.member(), width);
      totals.store(emit_, team_.number() * warps + warp, total, rank.equals(width - 1).value());
      emit_.barrier();
      for (int other = 0; other < warps; ++other) {
        so_far = reducer_.combine(totals.load(emit_, team_.number() * warps + other, 1), so_far);
        if (other + 1 < warps) before = reducer_.select(below(emit_, other, warp), so_far, before);
      }
      emit_.barrier();
    }
    reducer_.set(carry, so_far);
    return reducer_.combine(behind(total, 1), before);
  }

  const ir::Kernel& kernel_;
  const Prefixes& prefixes_;
  const ir::Instruction& scan_;
  Builder emit_;
  Team team_;
  Reducer reducer_;
  Items rows_;
  Items points_;
  Expr steps_;  // of each piece
  Expr tasks_;
  Expr task_;
  Expr piece_;
  Expr row_number_;
  Point row_;
};

bool wants_teams(const ir::Kernel& kernel, const Accesses& accesses, const AxisList& inner) {
  if (prove_le(count(kernel, inner), kShortRow)) return false;
  return accesses.points(outer_axes(kernel)) < kManyRows || accesses.is_contiguous(accesses.all()[0], inner.back());
}

}  // namespace

void lower_scan(const ir::Kernel& kernel, Lowering& lowering) {
  const auto scan = std::ranges::find(kernel.body, ir::Instruction::Kind::Scan, &ir::Instruction::kind);
  if (scan == kernel.body.end()) return lower_sweep(kernel, lowering);
  const ir::Instruction& first = kernel.body[scan->operands.front()];
  const bool sums = scan->op == Op::Scan && first.kind == ir::Instruction::Kind::Constant &&
                    first.literal == ir::Literal(first.dtype, 1);
  const Accesses accesses(kernel, lowering.hints());
  const AxisList inner = ordered_inner_axes(kernel);
  const bool may_regroup = (sums || scan->op == Op::CumArgmax) && plan_stages(kernel, false).last.needed.empty();
  if (!may_regroup || lowering.decider().decide("teams", wants_teams(kernel, accesses, inner) ? 1 : 0, {0, 1}) == 0)
    return lower_rows(kernel, choose_serial_rows(kernel, lowering), lowering);

  const Expr length = count(kernel, inner);
  const Expr rows = count(kernel, axes_in(outer_axes(kernel)));
  const int likely =
      power_of_two(accesses.points(inner_axes(kernel)) / kRun, length.is_constant() ? 2 : 32, kLargestTeam);
  const auto size = static_cast<int>(lowering.decider().decide("team", likely, {4, 32, 64, kLargestTeam}));
  const Prefixes prefixes = {.position = static_cast<int>(scan - kernel.body.begin()),
                             .op = sums ? Op::Sum : Op::Argmax,
                             .dtype = first.dtype,
                             .outer = accesses.by_stride(outer_axes(kernel), accesses.all()),
                             .inner = inner,
                             .teams = {.threads = std::max(size, kLargestTeam / 2), .size = size, .neighbours = true}};
  const Expr pieces = choose_pieces(ceil_div(rows, prefixes.teams.count()), ceil_div(length, size), lowering);
  const Expr splits = is_less(1, pieces);
  lowering.for_sizes(1 - splits, [&] { lowering.add(PrefixWalk(kernel, prefixes, 1, lowering).scan_piece(nullptr)); });
  lowering.for_sizes(splits, [&] {
    const Partials totals(lowering, prefixes.op, prefixes.dtype, rows, pieces);
    lowering.add(PrefixWalk(kernel, prefixes, pieces, lowering).reduce_piece(totals));
    lowering.add(PrefixWalk(kernel, prefixes, pieces, lowering).scan_piece(&totals));
  });
}

}  // namespace hagane::codegen::gpu
