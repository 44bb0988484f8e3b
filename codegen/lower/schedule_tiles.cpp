// Chooses the register tile, the cache blocks and the packing of a contraction.

#include <algorithm>

#include "codegen/lower/accesses.h"

namespace hagane::codegen {
namespace {

using ir::Kernel;
using Packing = Side::Packing;

constexpr int kMostTileRows = 8;
constexpr int64_t kMostBlockRows = 512;  // enough to make packing the columns a hundredth of the work
constexpr int64_t kSymbolicBlockRows = 256;
constexpr int64_t kSmallestTask = int64_t{1} << 17;  // multiplications

int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

/// The size of each of `count` nearly equal blocks of whole units.
int64_t block_size(int64_t extent, int64_t count, int64_t unit) {
  return divide_up(divide_up(extent, unit), count) * unit;
}

class TileChooser {
 public:
  TileChooser(const Kernel& kernel, const Target& target, std::span<const int64_t> hints, Decider& decider)
      : decider_(decider),
        kernel_(kernel),
        target_(target),
        accesses_(kernel, hints),
        bytes_(element_size(kernel.body[find_dot(kernel)].dtype)) {}

  TileSchedule choose() && {
    assign_axes();
    choose_tile();
    choose_blocks();
    schedule_.rows.packing = can_read_in_place(schedule_.rows) ? Packing::None : packing(schedule_.rows);
    schedule_.columns.packing = packing(schedule_.columns);
    return std::move(schedule_);
  }

 private:
  int64_t points(const AxisList& axes) const {
    ir::AxisSet set = 0;
    for (const int axis : axes) set |= ir::axis_bit(axis);
    return accesses_.points(set);
  }

  bool is_static(const AxisList& axes) const { return ir::element_count(extents(kernel_, axes)).is_constant(); }

  int contiguous(const std::vector<Accesses::Access>& accesses, const AxisList& axes) const {
    return static_cast<int>(std::ranges::count_if(accesses, [&](const Accesses::Access& access) {
      return !axes.empty() && accesses_.is_contiguous(access, axes.back());
    }));
  }

  /// The columns are the side along which the result is stored.
  void assign_axes() {
    const std::vector<int>& factors = kernel_.body[find_dot(kernel_)].operands;
    const ir::AxisSet outer = outer_axes(kernel_);
    const ir::AxisSet left = accesses_.dependence().axes(factors[0]) & outer;
    const ir::AxisSet right = accesses_.dependence().axes(factors[1]) & outer;
    const std::vector stores(accesses_.all().begin(), accesses_.all().begin() + std::ssize(kernel_.stores));
    schedule_.rows = {.value = factors[0], .axes = accesses_.by_stride(left & ~right, stores)};
    schedule_.columns = {.value = factors[1], .axes = accesses_.by_stride(right & ~left, stores)};
    if (contiguous(stores, schedule_.rows.axes) > contiguous(stores, schedule_.columns.axes)) {
      std::swap(schedule_.rows, schedule_.columns);
    }
    schedule_.batch = accesses_.by_stride(outer & ~(left ^ right), stores);
    schedule_.depth = accesses_.by_stride(inner_axes(kernel_), accesses_.feeding(schedule_.rows.value));
  }

  /// The sums fill the registers, but for one vector of each column and one broadcast.
  void choose_tile() {
    schedule_.lanes = target_.vector_bytes / std::max(bytes_, 4);
    int vectors = target_.vector_registers >= 32 ? 3 : 2;
    if (is_static(schedule_.columns.axes)) {
      vectors =
          static_cast<int>(std::min<int64_t>(vectors, divide_up(points(schedule_.columns.axes), schedule_.lanes)));
    }
    schedule_.columns.tile = vectors * schedule_.lanes;
    schedule_.rows.tile = std::min((target_.vector_registers - vectors - 1) / vectors, kMostTileRows);
  }

  /// A strip of rows stays in L1 while a packed block of columns streams past it from L2.
  void choose_blocks() {
    Side& rows = schedule_.rows;
    Side& columns = schedule_.columns;
    const int64_t depth = points(schedule_.depth);
    const int64_t usual = target_.l1_bytes / 16 / bytes_;
    const int64_t deepest = decider_.decide("depth_block", usual, {usual / 2, 2 * usual});
    schedule_.depth_block =
        is_static(schedule_.depth) ? block_size(depth, divide_up(depth, deepest), schedule_.lanes) : deepest / 2;
    const int64_t widest = std::max<int64_t>(target_.l2_bytes / 2 / bytes_ / schedule_.depth_block, columns.tile);

    const int64_t m = is_static(rows.axes) ? points(rows.axes) : kSymbolicBlockRows;
    const int64_t n = is_static(columns.axes) ? points(columns.axes) : std::min(widest, kSymbolicBlockRows);
    const int64_t batch = points(schedule_.batch);
    int64_t row_blocks = divide_up(m, kMostBlockRows);
    int64_t column_blocks = divide_up(n, widest);
    const auto is_unbalanced = [&] {
      const int64_t tasks = batch * row_blocks * column_blocks;
      return tasks % target_.threads != 0 && tasks < 8 * target_.threads &&
             batch * m * n * depth / tasks >= 2 * kSmallestTask;
    };
    // Cutting the rows means packing the columns once more, and cutting the columns means reading the rows once more.
    while (is_unbalanced()) ++(m / row_blocks > n / column_blocks && is_static(rows.axes) ? row_blocks : column_blocks);
    rows.block = block_size(m, row_blocks, rows.tile);
    columns.block = block_size(n, column_blocks, columns.tile);
  }

  /// Rows far apart along the depth would keep evicting each other.
  bool can_read_in_place(const Side& side) const {
    if (kernel_.body[side.value].kind != ir::Instruction::Kind::Load) return false;
    if (schedule_.depth.size() != 1) return false;
    const auto step = accesses_.stride(accesses_.feeding(side.value)[0], schedule_.depth[0]);
    const int64_t depth = std::min(points(schedule_.depth), schedule_.depth_block);
    return step && (*step <= 1 || (is_static(side.axes) && *step * depth * bytes_ <= target_.l1_bytes));
  }

  Packing packing(const Side& side) const {
    const auto loads = accesses_.feeding(side.value);
    return contiguous(loads, schedule_.depth) > contiguous(loads, side.axes) ? Packing::AlongDepth : Packing::AlongTile;
  }

  Decider& decider_;
  const Kernel& kernel_;
  const Target& target_;
  Accesses accesses_;
  int bytes_;
  TileSchedule schedule_;
};

}  // namespace

int find_dot(const Kernel& kernel) {
  return static_cast<int>(std::ranges::find(kernel.body, ir::Instruction::Kind::Dot, &ir::Instruction::kind) -
                          kernel.body.begin());
}

TileSchedule choose_tiles(const Kernel& kernel, const Target& target, std::span<const int64_t> hints,
                          Decider& decider) {
  return TileChooser(kernel, target, hints, decider).choose();
}

}  // namespace hagane::codegen
