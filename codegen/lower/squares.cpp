#include "codegen/lower/squares.h"

#include "codegen/lower/point.h"
#include "ir/position.h"

namespace hagane::codegen {
namespace {

using ir::Expr;
using ir::loop::Value;

/// A task is so many squares each way.
constexpr int64_t kSquaresAcross = 8;

class Squares {
 public:
  Squares(const ir::Kernel& kernel, const SquareSchedule& schedule)
      : kernel_(kernel),
        schedule_(schedule),
        lanes_(schedule.lanes),
        height_(kernel.axes[schedule.read_axis].extent),
        width_(kernel.axes[schedule.written_axis].extent),
        emit_(kernel.buffers) {
    for (const int load : schedule.loads) turned_.push_back(emit_.scratch(kernel.body[load].dtype, lanes_ * lanes_));
  }

  ir::loop::Function lower() && {
    const Expr rows = ceil_div(height_, lanes_);
    const Expr columns = ceil_div(width_, lanes_);
    const ir::Shape grid = {ir::element_count(extents(kernel_, schedule_.others)), ceil_div(rows, kSquaresAcross),
                            ceil_div(columns, kSquaresAcross)};
    const Expr tasks = ir::element_count(grid);
    const ir::Position task = ir::unflatten(emit_.task(tasks), grid);
    const Point plane = Point(emit_, kernel_).at(schedule_.others, task[0]);
    emit_.loop(min(kSquaresAcross, rows - task[1] * kSquaresAcross), [&](const Expr& row) {
      emit_.loop(min(kSquaresAcross, columns - task[2] * kSquaresAcross), [&](const Expr& column) {
        emit_square(plane, (task[1] * kSquaresAcross + row) * lanes_, (task[2] * kSquaresAcross + column) * lanes_);
      });
    });
    return std::move(emit_).finish(tasks);
  }

 private:
  void emit_square(const Point& plane, const Expr& top, const Expr& left) {
    const Point upright = plane.at({schedule_.read_axis}, lanes_below(emit_, top, lanes_, height_));
    const bool has_edge = !divide_exactly(width_, lanes_);
    for (size_t i = 0; i < turned_.size(); ++i) {
      std::vector<Value> square(lanes_);
      for (int lane = 0; lane < lanes_; ++lane) {
        const Expr column = has_edge ? min(left + lane, width_ - 1) : left + lane;
        square[lane] = upright.at({schedule_.written_axis}, column).vector(schedule_.loads[i]);
      }
      transpose(emit_, square);
      for (int row = 0; row < lanes_; ++row) emit_.store(turned_[i], row * lanes_, square[row]);
    }
    const Point across = plane.at({schedule_.written_axis}, lanes_below(emit_, left, lanes_, width_));
    emit_.loop(min(lanes_, height_ - top), [&](const Expr& row) {
      Point point = across.at({schedule_.read_axis}, top + row);
      for (size_t i = 0; i < turned_.size(); ++i)
        point.define(schedule_.loads[i], emit_.load(turned_[i], row * lanes_, lanes_));
      for (const ir::Store& store : kernel_.stores) point.value(store.value);
      for (const ir::Store& store : kernel_.stores) point.store(store);
    });
  }

  const ir::Kernel& kernel_;
  const SquareSchedule& schedule_;
  int lanes_;
  Expr height_;
  Expr width_;
  ir::loop::Builder emit_;
  std::vector<ir::loop::Memory> turned_;  // one square of each transposed load
};

}  // namespace

// It swaps ever larger blocks across the diagonal.
void transpose(ir::loop::Builder& emit, std::vector<Value>& square) {
  const auto size = static_cast<int>(square.size());
  for (int block = 1; block < size; block *= 2) {
    std::vector<int> upper(size);
    std::vector<int> lower(size);
    for (int lane = 0; lane < size; ++lane) {
      upper[lane] = (lane & block) == 0 ? lane : size + lane - block;
      lower[lane] = upper[lane] + block;
    }
    for (int row = 0; row < size; ++row) {
      if ((row & block) != 0) continue;
      const Value a = square[row];
      const Value b = square[row + block];
      square[row] = emit.shuffle(a, b, upper);
      square[row + block] = emit.shuffle(a, b, lower);
    }
  }
}

ir::loop::Function lower_squares(const ir::Kernel& kernel, const SquareSchedule& schedule) {
  return Squares(kernel, schedule).lower();
}

}  // namespace hagane::codegen
