#include "codegen/lower/gpu/attention.h"

#include <limits>
#include <numbers>

#include "codegen/lower/gpu/attention_walk.h"
#include "codegen/lower/gpu/points.h"

namespace hagane::codegen::gpu {
namespace {

using ir::Expr;
using ir::Op;
using ir::loop::Builder;
using ir::loop::Value;
using Step = Walk::Step;

constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();
constexpr double kLog2E = std::numbers::log2e;

enum Result : uint8_t { kOutput = 0, kLogSumExp = 1, kQueryGradient = 0, kKeyGradient = 1, kValueGradient = 2 };

Number exp2(Number x) { return {x.emit(), x.emit().call("fast_exp2", {x.value()})}; }
Number log(Number x) { return {x.emit(), x.emit().call("logf", {x.value()})}; }
/// It passes over a NaN, which still reaches the results by way of its own exponential.
Number larger(Number a, Number b) { return {a.emit(), a.emit().call("fmaxf", {a.value(), b.value()})}; }
Number add(Number a, Number b) { return a + b; }
using Combiner = Number (*)(Number, Number);

Number pick(Number x, const std::vector<int>& lanes) { return {x.emit(), x.emit().shuffle(x.value(), {}, lanes)}; }
Number pair(Number a, Number b) { return {a.emit(), a.emit().shuffle(a.value(), b.value(), {0, 1})}; }

/// What to take off a row's scores before exp: `statistic`, unless all of them are minus infinity.
Number shift_by(Number statistic) { return select(statistic.equals(kMinusInfinity), 0, statistic); }

/// Of what this thread has in each of its two rows.
Number fold(const Band& band, Combiner combine) {
  Number all = band[0];
  for (const Number& fragment : std::span(band).subspan(1)) all = combine(all, fragment);
  return combine(pick(all, {0, 2}), pick(all, {1, 3}));
}

Number fold_quad(Number x, Combiner combine) {
  Builder& emit = x.emit();
  const Number thread(emit, emit.evaluate(mod(emit.thread(), ir::loop::kWarpThreads)));
  for (const int bit : {1, 2}) x = combine(x, {emit, emit.exchange(x.value(), (thread ^ bit).value())});
  return x;
}

/// What `change` makes of each fragment, given its band and its place there.
Bands each_fragment(Bands bands, const std::function<Number(Number, int band, int i)>& change) {
  for (int band = 0; band < std::ssize(bands); ++band) {
    for (int i = 0; i < std::ssize(bands[band]); ++i) bands[band][i] = change(bands[band][i], band, i);
  }
  return bands;
}

/// Stores a value that all four threads of a row have.
Point alone(const Walk& walk, Builder& emit, int band, int which) {
  return walk.at_row(band, which).only_if(below(emit, walk.member(), 1));
}

void store_at(Point point, const ir::Store& store, Number value) {
  point.define(store.value, value.value());
  point.store(store);
}

/// The online softmax: each row's largest score so far, the sum of its exponentials, and the values weighted by them.
class Forward {
 public:
  Forward(const Attention& attention, Lowering& lowering)
      : attention_(attention), lowering_(lowering), schedule_(schedule_walk(attention, Pass::Forward, lowering)) {}

  void lower() {
    if (schedule_.parts > 1) {
      const Expr rows = attention_.batches() * attention_.extent(attention_.query) * schedule_.parts;
      partial_outputs_ = lowering_.add_temporary(DType::Float32, rows * attention_.padded_columns(attention_.v));
      partial_statistics_ = lowering_.add_temporary(DType::Float32, rows * 2);
    }
    walk();
    if (schedule_.parts > 1) join_parts();
  }

 private:
  /// A positive scale keeps the order of the dot products, so it can wait and share the exponential's multiplication.
  std::optional<double> late_scale() const {
    const ir::Instruction& scale = attention_.kernel->body[attention_.scale];
    if (attention_.bias >= 0 || scale.kind != ir::Instruction::Kind::Constant) return std::nullopt;
    const double value = scale.literal.cast(DType::Float32).real();
    return value > 0x1p-20 && value < 0x1p20 ? std::optional(value) : std::nullopt;
  }

  Number exp(Number score) const { return exp2(score * (late_scale().value_or(1) * kLog2E)); }
  static Number divisor(Number total) { return select(total.equals(0), 1, total); }
  Number log_sum_exp(Number largest, Number total) const {
    return largest * late_scale().value_or(1) + log(divisor(total));
  }

  void walk() {
    Builder emit(lowering_.buffers(), schedule_.threads());
    Walk walk(emit, attention_, schedule_);
    const auto of_rows = [&](float initial) {
      return BandVariables(Bands(schedule_.bands, {Number(emit, emit.constant({DType::Float32, initial}, 2))}));
    };
    const BandVariables largest = of_rows(kMinusInfinity);
    const BandVariables totals = of_rows(0);
    const BandVariables outputs(walk.products().zeros(schedule_.bands, attention_.padded_columns(attention_.v)));

    walk.run([&](const Step& step) {
      const Bands dots = walk.dots(step, 0);
      const Bands scores = walk.masked(step, late_scale() ? dots : walk.scores(step, dots));
      const Bands before = largest.get();
      const Bands after = each_fragment(before, [&](Number old, int band, int) {
        return larger(old, fold_quad(fold(scores[band], larger), larger));
      });
      const Bands decay =
          each_fragment(before, [&](Number old, int band, int) { return exp(old - shift_by(after[band][0])); });
      const Bands weights = each_fragment(
          scores, [&](Number score, int band, int) { return exp(score - along_rows(shift_by(after[band][0]))); });
      largest.set(after);
      totals.set(each_fragment(totals.get(), [&](Number total, int band, int) {
        return multiply_add(total, decay[band][0], fold(weights[band], add));
      }));
      const Bands decayed =
          each_fragment(outputs.get(), [&](Number sum, int band, int) { return sum * along_rows(decay[band][0]); });
      outputs.set(walk.products().add_product(decayed, weights, walk.tile(step, 1)));
    });

    const Bands whole = each_fragment(totals.get(), [](Number total, int, int) { return fold_quad(total, add); });
    if (schedule_.parts > 1) {
      store_part(emit, walk, largest.get(), whole, outputs.get());
    } else {
      store_results(emit, walk, largest.get(), whole, outputs.get());
    }
    lowering_.add(std::move(emit).finish(walk.tasks()));
  }

  void store_results(Builder& emit, const Walk& walk, const Bands& largest, const Bands& totals,
                     const Bands& sums) const {
    if (const ir::Store* store = attention_.store_of(kOutput)) {
      walk.store(*store, attention_.width, each_fragment(sums, [&](Number sum, int band, int) {
        return sum * along_rows(sum.like(1) / divisor(totals[band][0]));
      }));
    }
    const ir::Store* store = attention_.store_of(kLogSumExp);
    for (int band = 0; band < schedule_.bands && store != nullptr; ++band) {
      const Number rows = log_sum_exp(largest[band][0], totals[band][0]);
      for (const int which : {0, 1}) store_at(alone(walk, emit, band, which), *store, pick(rows, {which}));
    }
  }

  void store_part(Builder& emit, const Walk& walk, const Bands& largest, const Bands& totals, const Bands& sums) const {
    for (int band = 0; band < schedule_.bands; ++band) {
      const auto place = [&](int which) {
        return (walk.batch() * attention_.extent(attention_.query) + walk.row(band, which)) * schedule_.parts +
               walk.part();
      };
      walk.products().for_each_run(sums[band], [&](int which, const Expr& column, Number values) {
        emit.store(emit.buffer(partial_outputs_), place(which) * attention_.padded_columns(attention_.v) + column,
                   values.value(), walk.at_row(band, which).condition());
      });
      for (const int which : {0, 1}) {
        emit.store(emit.buffer(partial_statistics_), place(which) * 2,
                   emit.shuffle(largest[band][0].value(), totals[band][0].value(), {which, 2 + which}),
                   alone(walk, emit, band, which).condition());
      }
    }
  }

  /// A thread for each element of the output.
  void join_parts() {
    constexpr int kThreads = 128;
    Builder emit(lowering_.buffers(), kThreads);
    AxisList axes = attention_.batch;
    axes.insert(axes.end(), {attention_.query, attention_.width});
    const Items elements(*attention_.kernel, axes, 1);
    const Expr tasks = ceil_div(elements.count(), kThreads);
    const Expr element = emit.task(tasks) * kThreads + emit.thread();
    const Point point = elements.at(emit, Point(emit, *attention_.kernel), element);
    const Expr column = mod(element, attention_.extent(attention_.width));

    Band statistics;
    Band sums;
    for (int part = 0; part < schedule_.parts; ++part) {
      const Expr place = floor_div(element, attention_.extent(attention_.width)) * schedule_.parts + part;
      statistics.emplace_back(emit, emit.load(emit.buffer(partial_statistics_), place * 2, 2, point.condition()));
      sums.emplace_back(
          emit, emit.load(emit.buffer(partial_outputs_), place * attention_.padded_columns(attention_.v) + column, 1,
                          point.condition()));
    }
    Number largest = sums[0].like(kMinusInfinity);
    for (const Number& part : statistics) largest = larger(largest, pick(part, {0}));
    Number total = largest.like(0);
    Number sum = total;
    for (int part = 0; part < schedule_.parts; ++part) {
      const Number decay = exp(pick(statistics[part], {0}) - shift_by(largest));
      total = multiply_add(pick(statistics[part], {1}), decay, total);
      sum = multiply_add(sums[part], decay, sum);
    }
    if (const ir::Store* store = attention_.store_of(kOutput))
      store_at(point, *store, (sum / divisor(total)).cast(attention_.dtype));
    if (const ir::Store* store = attention_.store_of(kLogSumExp))
      store_at(point.only_if(below(emit, column, 1)), *store, log_sum_exp(largest, total));
    lowering_.add(std::move(emit).finish(tasks));
  }

  const Attention& attention_;
  Lowering& lowering_;
  WalkSchedule schedule_;
  int partial_outputs_ = -1;
  int partial_statistics_ = -1;  // the largest score and the total
};

/// One walk sums over the keys and another over the queries, so no two blocks add to the same gradient and the bits
/// repeat. Both compute the weights again. The first leaves two statistics of each query to the second: what to take
/// off its scores, and the mean of its weights' gradients.
class Backward {
 public:
  Backward(const Attention& attention, Lowering& lowering)
      : attention_(attention),
        lowering_(lowering),
        queries_(attention.extent(attention.query)),
        statistics_(lowering.add_temporary(DType::Float32, attention.batches() * queries_ * 2)) {}

  void lower() {
    query_gradient();
    if (attention_.store_of(kKeyGradient) != nullptr || attention_.store_of(kValueGradient) != nullptr) key_gradients();
  }

 private:
  /// Gives one of the two statistics in the lanes of a fragment.
  using Statistic = std::function<Number(int band, int i)>;

  /// The weights of a step, and the gradient at its scores.
  static std::pair<Bands, Bands> recompute(const Walk& walk, const Step& step, const Statistic& shift,
                                           const Statistic& mean) {
    const Bands shifted = each_fragment(walk.scores(step, walk.dots(step, 0)),
                                        [&](Number score, int band, int i) { return score - shift(band, i); });
    const Bands weights =
        each_fragment(walk.masked(step, shifted), [](Number score, int, int) { return exp2(score * kLog2E); });
    return {weights, each_fragment(walk.dots(step, 1), [&](Number gradient, int band, int i) {
              return weights[band][i] * (gradient - mean(band, i));
            })};
  }

  static Bands scaled(const Walk& walk, const Bands& sums) {
    return each_fragment(sums, [&](Number sum, int, int) { return sum * walk.scale(); });
  }

  /// The weighted mean of the gradients at a row's weights equals the sum of its output times the gradient there.
  Number mean_gradient(const Walk& walk, const Point& row) const {
    const int lanes = ir::loop::kWidestAccess / element_size(attention_.dtype);
    Number sum = walk.scale().like(0);
    for (int first = 0; first < attention_.extent(attention_.width).constant(); first += 4 * lanes) {
      const Point run = walk.at_columns(row, attention_.width, first + walk.member() * lanes, lanes);
      const Number g = walk.read(run, attention_.g.value).cast(DType::Float32);
      sum = multiply_add(g, walk.read(run, attention_.out.value).cast(DType::Float32), sum);
    }
    Number total = pick(sum, {0});
    for (int lane = 1; lane < lanes; ++lane) total = total + pick(sum, {lane});
    return fold_quad(total, add);
  }

  void query_gradient() {
    const WalkSchedule schedule = schedule_walk(attention_, Pass::QueryGradient, lowering_);
    Builder emit(lowering_.buffers(), schedule.threads());
    Walk walk(emit, attention_, schedule);
    Band shifts;
    Band means;
    for (int band = 0; band < schedule.bands; ++band) {
      Band rows;
      for (const int which : {0, 1}) {
        const Point row = walk.at_row(band, which);
        const Number shift = shift_by(walk.read(row, attention_.log_sum_exp));
        rows.push_back(pair(shift, mean_gradient(walk, row)));
      }
      for (const int which : {0, 1}) {
        emit.store(emit.buffer(statistics_), (walk.batch() * queries_ + walk.row(band, which)) * 2, rows[which].value(),
                   alone(walk, emit, band, which).condition());
      }
      shifts.emplace_back(emit, emit.shuffle(rows[0].value(), rows[1].value(), {0, 0, 2, 2}));
      means.emplace_back(emit, emit.shuffle(rows[0].value(), rows[1].value(), {1, 1, 3, 3}));
    }

    if (const ir::Store* store = attention_.store_of(kQueryGradient)) {
      const BandVariables dq(walk.products().zeros(schedule.bands, attention_.padded_columns(attention_.q)));
      walk.run([&](const Step& step) {
        const auto [weights, dscores] = recompute(
            walk, step, [&](int band, int) { return shifts[band]; }, [&](int band, int) { return means[band]; });
        dq.set(walk.products().add_product(dq.get(), dscores, walk.tile(step, 0)));
      });
      walk.store(*store, attention_.depth, scaled(walk, dq.get()));
    }
    lowering_.add(std::move(emit).finish(walk.tasks()));
  }

  void key_gradients() {
    const WalkSchedule schedule = schedule_walk(attention_, Pass::KeyGradients, lowering_);
    Builder emit(lowering_.buffers(), schedule.threads());
    Walk walk(emit, attention_, schedule);
    const ir::loop::Memory statistics = emit.scratch(DType::Float32, 2 * schedule.tile * 2);
    const auto fetch = [&](const Step& step) {
      for (int first = 0; first < schedule.tile; first += schedule.threads()) {
        const Expr query = first + emit.thread();
        emit.if_less(query, schedule.tile, [&] {
          emit.copy_async(statistics, (step.stage * schedule.tile + query) * 2, emit.buffer(statistics_),
                          (walk.batch() * queries_ + step.first + query) * 2, 2,
                          below(emit, step.first + query, queries_));
        });
      }
    };

    const ir::Store* const dk_store = attention_.store_of(kKeyGradient);
    const ir::Store* const dv_store = attention_.store_of(kValueGradient);
    const BandVariables dk(walk.products().zeros(schedule.bands, attention_.padded_columns(attention_.k)));
    const BandVariables dv(walk.products().zeros(schedule.bands, attention_.padded_columns(attention_.v)));
    const auto body = [&](const Step& step) {
      const auto statistic = [&](int which) {
        return [&, which](int /*band*/, int i) {
          const Expr query = step.stage * schedule.tile + i * kFragmentColumns + walk.member() * 2;
          return pick({emit, emit.load(statistics, query * 2, 4)}, {which, which + 2, which, which + 2});
        };
      };
      const auto [weights, dscores] = recompute(walk, step, statistic(0), statistic(1));
      if (dv_store != nullptr) dv.set(walk.products().add_product(dv.get(), weights, walk.tile(step, 1)));
      if (dk_store != nullptr) dk.set(walk.products().add_product(dk.get(), dscores, walk.tile(step, 0)));
    };
    walk.run(body, fetch);
    if (dk_store != nullptr) walk.store(*dk_store, attention_.depth, scaled(walk, dk.get()));
    if (dv_store != nullptr) walk.store(*dv_store, attention_.width, dv.get());
    lowering_.add(std::move(emit).finish(walk.tasks()));
  }

  const Attention& attention_;
  Lowering& lowering_;
  Expr queries_;
  int statistics_;
};

}  // namespace

void lower_attention(const ir::Kernel& kernel, Lowering& lowering) {
  const Attention attention(kernel);
  if (attention.backward) return Backward(attention, lowering).lower();
  Forward(attention, lowering).lower();
}

}  // namespace hagane::codegen::gpu
