#include "codegen/lower/sort.h"

#include <algorithm>

#include "codegen/lower/number.h"
#include "codegen/lower/point.h"

namespace hagane::codegen {
namespace {

using ir::Expr;
using ir::Instruction;
using ir::Op;
using ir::loop::Memory;

constexpr int64_t kTaskElements = 1 << 10;
constexpr int kMostLevels = 62;

int find_sort(const ir::Kernel& kernel) {
  const auto sort = std::ranges::find(kernel.body, Instruction::Kind::Sort, &Instruction::kind);
  return static_cast<int>(sort - kernel.body.begin());
}

/// Keys and their places lie in two copies of the row, and each level merges from one into the other.
class MergeSort {
 public:
  explicit MergeSort(const ir::Kernel& kernel)
      : kernel_(kernel),
        position_(find_sort(kernel)),
        sort_(kernel.body[position_]),
        inner_(ordered_inner_axes(kernel)),
        length_(ir::element_count(extents(kernel, inner_))),
        kept_(min(sort_.index, length_)),
        slots_(2 * length_ + 1),  // a spent run is read one past its end
        emit_(kernel.buffers),
        keys_(emit_.scratch(kernel.body[sort_.operands[0]].dtype, slots_)),
        places_(emit_.scratch(DType::Int64, slots_)) {}

  ir::loop::Function lower() && {
    const AxisList outer = axes_in(outer_axes(kernel_));
    const Expr rows = ir::element_count(extents(kernel_, outer));
    const Expr run = ceil_div(kTaskElements, max(length_, 1));
    const Expr tasks = ceil_div(rows, run);
    const Expr first = emit_.task(tasks) * run;
    const Expr levels = count_levels();
    emit_.loop(min(run, rows - first), [&](const Expr& i) {
      const Point row = Point(emit_, kernel_).at(outer, first + i);
      read(row);
      emit_.loop(levels, [&](const Expr& level) { merge_runs(level); });
      write(row, mod(levels, 2) * length_);
    });
    return std::move(emit_).finish(tasks);
  }

 private:
  Number number(const Expr& expr) { return {emit_, emit_.evaluate(expr)}; }
  Expr slot(Number index) { return emit_.variable(index.value(), slots_); }
  Number load(Memory memory, Number index) { return {emit_, emit_.load(memory, slot(index))}; }

  /// How often 1 must be doubled to reach the length of a row.
  Expr count_levels() {
    const Variable levels(number(0));
    emit_.loop(kMostLevels, [&](const Expr& level) {
      levels.set(levels.get() + ((number(1) << number(level)) < number(length_)).cast(DType::Int64));
    });
    return emit_.variable(levels.get().value(), kMostLevels + 1);
  }

  void read(const Point& row) {
    emit_.loop(length_, [&](const Expr& i) {
      Point point = row.at(inner_, i);
      for (int position = 0; position < std::ssize(kernel_.body); ++position) {
        if (kernel_.body[position].fallible) point.value(position);
      }
      emit_.store(keys_, i, point.value(sort_.operands[0]));
      emit_.store(places_, i, emit_.evaluate(i));
    });
    emit_.set_origin(sort_.origin);
  }

  /// Merges each two neighbouring runs of 2^`level` elements.
  void merge_runs(const Expr& level) {
    const Number width = number(1) << number(level);
    const Number from = number(mod(level, 2) * length_);
    const Number to = number(length_) - from;
    const Number row_end = from + number(length_);
    const Number pairs = (number(length_ - 1) + width + width) >> number(level + 1);
    emit_.loop(slot(pairs), [&](const Expr& pair) {
      const Number offset = number(pair) * (width + width);
      const Number begin = from + offset;
      const Number middle = (begin + width).apply(Op::Minimum, row_end);
      merge(begin, middle, (middle + width).apply(Op::Minimum, row_end), to + offset);
    });
  }

  void merge(Number begin, Number middle, Number end, Number target) {
    const Variable left(begin);
    const Variable right(middle);
    emit_.loop(slot((end - begin).apply(Op::Minimum, number(kept_))), [&](const Expr& step) {
      const Number i = left.get();
      const Number j = right.get();
      const Number left_key = load(keys_, i);
      const Number right_key = load(keys_, j);
      const Number right_is_less = right_key < left_key;
      const Number left_is_spent = middle <= i;
      const Number takes_right = ((j < end) & right_is_less) | left_is_spent;
      const Expr place = slot(target + number(step));
      emit_.store(keys_, place, select(takes_right, right_key, left_key).value());
      emit_.store(places_, place, load(places_, select(takes_right, j, i)).value());
      const Number advance = takes_right.cast(DType::Int64);
      left.set(i + 1 - advance);
      right.set(j + advance);
    });
  }

  void write(const Point& row, const Expr& sorted) {
    emit_.loop(kept_, [&](const Expr& i) {
      Point point = row.at(inner_, i);
      point.define(position_, emit_.load(places_, sorted + i));
      for (const ir::Store& store : kernel_.stores) point.store(store);
    });
  }

  const ir::Kernel& kernel_;
  int position_;
  const Instruction& sort_;
  AxisList inner_;
  Expr length_;
  Expr kept_;
  Expr slots_;
  ir::loop::Builder emit_;
  Memory keys_;
  Memory places_;
};

}  // namespace

ir::loop::Function lower_sort(const ir::Kernel& kernel) { return MergeSort(kernel).lower(); }

}  // namespace hagane::codegen
