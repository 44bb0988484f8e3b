#include "codegen/lower/gpu/sort.h"

#include <algorithm>
#include <bit>

#include "codegen/lower/gpu/points.h"
#include "codegen/lower/number.h"

namespace hagane::codegen::gpu {
namespace {

using ir::Expr;
using ir::Op;
using ir::loop::Builder;
using ir::loop::Value;

constexpr int kLongestChunk = 1024;
constexpr int kFewestThreads = 128;
constexpr int kMergingThreads = 256;
constexpr int kMostLevels = 36;

/// Keys with their places in the row. There are two copies of everything, and each level merges from one into the
/// other.
class Runs {
 public:
  Runs(Builder& emit, StateArray memory, Expr copy) : emit_(emit), memory_(memory), copy_(std::move(copy)) {}

  /// Moves element `position` of the `length` from `start` to its place among 2 ^ (`level` + 1). `turn` counts the
  /// merges so far.
  void merge(const Expr& turn, const Expr& level, const Expr& start, const Expr& position, const Expr& length,
             Value exists) const {
    const Expr from = mod(turn, 2) * copy_ + start;
    const Reducer::State own = memory_.load(emit_, from + position, 1, exists);
    const Number key(emit_, own.value);
    const Number width = number(1) << number(level);
    const Number at = number(position);
    const Number other = (at ^ width) & -width;
    const Number is_second = (at & width) > 0;
    const Number available = (number(length) - other).apply(Op::Minimum, width);

    const Variable passed(number(0));
    emit_.loop(level + 1, [&](const Expr& step) {
      const Number known = passed.get();
      const Number probe = known + (width >> number(step));
      const Number is_there(emit_, both(emit_, exists, (probe <= available).value()));
      const Number found(emit_, emit_.load(memory_.values, from + slot(other + probe - 1), 1, is_there.value()));
      const Number precedes = (found < key) | (found.equals(key) & is_second);
      passed.set(select(is_there & precedes, probe, known));
    });
    const Number place = (at & (width ^ -1)) + passed.get();
    memory_.store(emit_, mod(turn + 1, 2) * copy_ + start + slot(place), own, exists);
  }

  Reducer::State load(const Expr& turn, const Expr& index, Value exists) const {
    return memory_.load(emit_, mod(turn, 2) * copy_ + index, 1, exists);
  }
  void fill(const Expr& index, const Reducer::State& element, Value exists) const {
    memory_.store(emit_, index, element, exists);
  }

 private:
  Number number(const Expr& expr) const { return {emit_, emit_.evaluate(expr)}; }
  Expr slot(Number index) const { return emit_.variable(index.value(), copy_ + 2); }

  Builder& emit_;
  StateArray memory_;
  Expr copy_;  // elements in each
};

class MergeSort {
 public:
  MergeSort(const ir::Kernel& kernel, Lowering& lowering)
      : kernel_(kernel),
        lowering_(lowering),
        sort_(*std::ranges::find(kernel.body, ir::Instruction::Kind::Sort, &ir::Instruction::kind)),
        key_dtype_(kernel.body[sort_.operands[0]].dtype),
        rows_(kernel, axes_in(outer_axes(kernel)), 1),
        points_(kernel, ordered_inner_axes(kernel), 1),
        length_(points_.count()),
        kept_(min(sort_.index, length_)) {
    const int likely = power_of_two(evaluate(length_, lowering.hints()), length_.is_constant() ? 2 : 32, kLongestChunk);
    chunk_ = static_cast<int>(lowering.decider().decide("chunk", likely, {8, 256}));
  }

  void lower() {
    const Expr is_long = is_less(chunk_, length_);
    lowering_.for_sizes(1 - is_long, [&] { sort_chunks(1); });
    lowering_.for_sizes(is_long, [&] {
      keys_ = lowering_.add_temporary(key_dtype_, 2 * rows_.count() * length_);
      places_ = lowering_.add_temporary(DType::Int64, 2 * rows_.count() * length_);
      Expr rounds = 0;
      for (int level = chunk_levels(); level < kMostLevels; ++level) rounds += is_less(int64_t{1} << level, length_);
      sort_chunks(ceil_div(length_, chunk_));
      merge_chunks(rounds);
      write_rows(rounds);
    });
  }

 private:
  int chunk_levels() const { return std::countr_zero(static_cast<unsigned>(chunk_)); }

  Runs in_temporaries(Builder& emit) const {
    return {emit, {emit.buffer(keys_), emit.buffer(places_)}, rows_.count() * length_};
  }

  void write(Point point, Value place) const {
    point.define(static_cast<int>(&sort_ - kernel_.body.data()), place);
    for (const ir::Store& store : kernel_.stores) point.store(store);
  }

  void sort_chunks(const Expr& chunks) const {
    const int threads = std::max(chunk_, kFewestThreads);
    Builder emit(lowering_.buffers(), threads);
    const Expr tasks = ceil_div(rows_.count() * chunks, threads / chunk_);
    const Expr thread = emit.thread();
    const Expr position = mod(thread, chunk_);
    const Expr chunk = emit.task(tasks) * (threads / chunk_) + floor_div(thread, chunk_);
    const Expr row = floor_div(chunk, chunks);
    const Expr first = mod(chunk, chunks) * chunk_;
    Point point = points_.at(emit, rows_.at(emit, Point(emit, kernel_), row), first + position);
    const Value exists = point.condition();
    for (int checked = 0; checked < std::ssize(kernel_.body); ++checked) {
      if (kernel_.body[checked].fallible) point.value(checked);
    }

    const int64_t slots = int64_t{2} * threads;
    const Runs runs(emit, {emit.scratch(key_dtype_, slots), emit.scratch(DType::Int32, slots)}, threads);
    runs.fill(thread, {point.value(sort_.operands[0]), emit.cast(emit.evaluate(position), DType::Int32)}, exists);
    emit.set_origin(sort_.origin);
    emit.loop(chunk_levels(), [&](const Expr& level) {
      emit.barrier();
      runs.merge(level, level, thread - position, position, min(length_ - first, chunk_), exists);
    });
    emit.barrier();
    const Reducer::State sorted = runs.load(chunk_levels(), thread, exists);
    const Value place = emit.apply(Op::Add, {emit.cast(sorted.place, DType::Int64), emit.evaluate(first)});
    if (keys_ < 0) {
      write(point.only_if(below(emit, position, kept_)), place);
    } else {
      in_temporaries(emit).fill(row * length_ + first + position, {sorted.value, place}, exists);
    }
    lowering_.add(std::move(emit).finish(tasks));
  }

  /// Adds a function that runs `body` at the first `count` positions of each row.
  void for_each_element(const Expr& count,
                        const std::function<void(Builder&, const Expr&, const Expr&, Value)>& body) const {
    Builder emit(lowering_.buffers(), kMergingThreads);
    const Expr tasks = ceil_div(rows_.count() * count, kMergingThreads);
    const Expr element = emit.task(tasks) * kMergingThreads + emit.thread();
    body(emit, floor_div(element, count), mod(element, count), below(emit, element, rows_.count() * count));
    lowering_.add(std::move(emit).finish(tasks));
  }

  void merge_chunks(const Expr& rounds) const {
    for_each_element(length_, [&](Builder& emit, const Expr& row, const Expr& position, Value exists) {
      const Expr turn = emit.round(rounds);
      in_temporaries(emit).merge(turn, turn + chunk_levels(), row * length_, position, length_, exists);
    });
  }

  void write_rows(const Expr& rounds) const {
    for_each_element(kept_, [&](Builder& emit, const Expr& row, const Expr& position, Value exists) {
      write(points_.at(emit, rows_.at(emit, Point(emit, kernel_).only_if(exists), row), position),
            in_temporaries(emit).load(rounds, row * length_ + position, exists).place);
    });
  }

  const ir::Kernel& kernel_;
  Lowering& lowering_;
  const ir::Instruction& sort_;
  DType key_dtype_;
  Items rows_;
  Items points_;
  Expr length_;
  Expr kept_;
  int chunk_ = 0;  // elements that one block sorts together
  int keys_ = -1;  // the temporaries, once rows are longer than that
  int places_ = -1;
};

}  // namespace

void lower_sort(const ir::Kernel& kernel, Lowering& lowering) { MergeSort(kernel, lowering).lower(); }

}  // namespace hagane::codegen::gpu
