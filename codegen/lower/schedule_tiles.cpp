// Chooses the register tile, the cache blocks and the packing of a contraction.

#include <algorithm>
#include <array>
#include <cmath>

#include "codegen/lower/accesses.h"
#include "codegen/lower/factor.h"

namespace hagane::codegen {
namespace {

using ir::Kernel;
using Packing = Side::Packing;

constexpr int64_t kMostBlockRows = 512;  // enough to make packing the columns a hundredth of the work
constexpr int64_t kSymbolicBlockRows = 256;
constexpr int64_t kSmallestTask = int64_t{1} << 17;  // multiplications
constexpr int64_t kMostInterleavedRuns = 64;
constexpr int64_t kShallowDepth = 192;
constexpr int64_t kLongestTileEpilogue = 8;  // instructions
constexpr int64_t kDeepestTileEpilogue = 512;
constexpr int64_t kPageBytes = 4096;
constexpr int kChainsInFlight = 8;  // two multipliers, with a latency of four

// What moving one element costs, in multiplications of a vector.
constexpr double kStreamed = 0.1;
constexpr double kTransposed = 0.35;
constexpr double kGathered = 1.5;

int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

/// The size of each of `count` nearly equal blocks of whole units.
int64_t block_size(int64_t extent, int64_t count, int64_t unit) {
  return divide_up(divide_up(extent, unit), count) * unit;
}

/// The size of nearly equal blocks of whole units that are about `most` long at most.
int64_t even_block(int64_t extent, int64_t most, int64_t unit) {
  return std::min(extent, block_size(extent, divide_up(extent, std::max(most, unit)), unit));
}

ir::AxisSet set_of(const AxisList& axes) {
  ir::AxisSet set = 0;
  for (const int axis : axes) set |= ir::axis_bit(axis);
  return set;
}

/// Of one step of a tile, in multiplications. Loads take a little, and most of all those that stream from L2.
double step_cost(int64_t rows, int64_t vectors) {
  if (rows == 0) return 0;
  return static_cast<double>(10 * std::max<int64_t>(rows * vectors, kChainsInFlight) + rows + 2 * vectors) / 10;
}

class TileChooser {
 public:
  TileChooser(const Kernel& kernel, const Target& target, std::span<const int64_t> hints, Decider& decider)
      : decider_(decider),
        kernel_(kernel),
        target_(target),
        accesses_(kernel, hints),
        bytes_(element_size(kernel.body[find_dot(kernel)].dtype)) {
    schedule_.lanes = target.vector_bytes / std::max(bytes_, 4);
  }

  TileSchedule choose() && {
    grouping_ = choose_grouping(kernel_, target_, decider_);
    if (grouping_) schedule_.group = grouping_->size();
    choose_sides();
    choose_tile();
    schedule_.rows.packing = choose_row_packing();
    schedule_.columns.packing = choose_column_packing();
    choose_depth_blocks();
    choose_prefetch();
    choose_result_prefetch();
    choose_epilogue();
    choose_blocks();
    return std::move(schedule_);
  }

 private:
  bool decide_flag(std::string_view name, bool preferred) {
    return decider_.decide(name, preferred ? 1 : 0, {0, 1}) != 0;
  }

  int64_t points(const AxisList& axes) const { return accesses_.points(set_of(axes)); }

  int64_t run_steps() const { return divide_up(points(schedule_.steps), schedule_.group); }
  int64_t all_steps() const { return points(schedule_.runs) * run_steps(); }

  bool is_static(const AxisList& axes) const { return ir::element_count(extents(kernel_, axes)).is_constant(); }
  bool is_plain_load(const Side& side) const { return kernel_.body[side.value].kind == ir::Instruction::Kind::Load; }

  int contiguous(const std::vector<Accesses::Access>& accesses, const AxisList& axes) const {
    return static_cast<int>(std::ranges::count_if(accesses, [&](const Accesses::Access& access) {
      return !axes.empty() && accesses_.is_contiguous(access, axes.back());
    }));
  }

  /// Whether each vector along `axes` lies in one piece.
  bool streams(const Accesses::Access& access, const AxisList& axes) const {
    ir::Expr joined = 1;
    for (size_t i = axes.size(); i-- > 0 && !divide_exactly(joined, schedule_.lanes);
         joined *= kernel_.axes[axes[i]].extent) {
      if (stride_of(access.index, axes[i]) != joined) return false;
    }
    return true;
  }

  /// Elements from one step to the next of a plain load, if that is always the same.
  std::optional<int64_t> step_stride(const Side& side) const {
    if (schedule_.steps.empty()) return 0;
    return accesses_.stride(accesses_.feeding(side.value)[0], schedule_.steps[0]);
  }

  Side side_of(int64_t factor) const {
    const int value = kernel_.body[find_dot(kernel_)].operands[factor];
    if (!grouping_) return {.value = value};
    return {.value = under_widening(kernel_, value), .element = grouping_->elements.at(factor)};
  }

  /// Takes one factor for the columns, with their axes in the order of the result or else of that factor.
  void assign_axes(int64_t factor, bool like_result) {
    schedule_.rows = side_of(1 - factor);
    schedule_.columns = side_of(factor);
    const int row_value = schedule_.rows.value;
    const int column_value = schedule_.columns.value;
    const ir::AxisSet outer = outer_axes(kernel_);
    const ir::AxisSet left = accesses_.dependence().axes(row_value) & outer;
    const ir::AxisSet right = accesses_.dependence().axes(column_value) & outer;
    const std::vector stores(accesses_.all().begin(), accesses_.all().begin() + std::ssize(kernel_.stores));
    const auto row_loads = accesses_.feeding(row_value);
    schedule_.rows.axes = accesses_.by_stride(left & ~right, row_loads);
    schedule_.columns.axes = accesses_.by_stride(right & ~left, like_result ? stores : accesses_.feeding(column_value));
    schedule_.batch = accesses_.by_stride(outer & ~(left ^ right), stores);
    schedule_.runs = accesses_.by_stride(inner_axes(kernel_), row_loads);
    schedule_.steps.clear();
    if (schedule_.runs.empty()) return;
    schedule_.steps = {schedule_.runs.back()};
    schedule_.runs.pop_back();
  }

  /// Of multiplying, packing and the epilogue, with the sides as they are assigned.
  double total_cost() const {
    const Side& columns = schedule_.columns;
    const auto m = static_cast<double>(row_count());
    const auto n = static_cast<double>(column_count());
    const auto depth = static_cast<double>(all_steps());
    const auto moving = [&](const Accesses::Access& access) {
      return streams(access, columns.axes) ? kStreamed : kGathered;
    };

    double per_column = 0;
    for (const Accesses::Access& load : accesses_.feeding(columns.value))
      per_column += packing(columns) == Packing::AlongTile ? schedule_.group * moving(load) : kTransposed;
    const std::optional<int64_t> stride = stride_in_place();
    const double per_row = !stride        ? 2 * (row_packing() == Packing::Straight ? kStreamed : kTransposed)
                           : *stride <= 1 ? 0
                                          : 2 * kTransposed * (is_near(*stride) ? 0.1 : 1);
    double per_result = 0;
    for (const Accesses::Access& access : accesses_.all()) {
      const bool varies = !columns.axes.empty() && (access.axes & ir::axis_bit(columns.axes.back())) != 0;
      if (varies && (access.axes & inner_axes(kernel_)) == 0) per_result += moving(access);
    }
    const double packings = std::ceil(m / kMostBlockRows);
    return depth * (tile_cost(best_vectors()) + n * per_column * packings + m * per_row) + m * n * per_result;
  }

  /// The usual assignment has the columns along the result. Symbolic sizes are too uncertain to depart from it.
  void choose_sides() {
    const auto assign = [&](int64_t number) { assign_axes(1 - number % 2, number < 2); };
    const std::vector stores(accesses_.all().begin(), accesses_.all().begin() + std::ssize(kernel_.stores));
    assign(0);
    const int64_t usual = contiguous(stores, accesses_.by_stride(set_of(schedule_.rows.axes), stores)) >
                                  contiguous(stores, schedule_.columns.axes)
                              ? 1
                              : 0;
    const bool known = is_static(schedule_.runs) && is_static(schedule_.steps) && is_static(schedule_.rows.axes) &&
                       is_static(schedule_.columns.axes);
    std::array<double, 4> costs{};
    std::vector<int64_t> options;
    for (int64_t number = 0; number < std::ssize(costs); ++number) {
      assign(number);
      if (number != usual && (!known || (number >= 2 && schedule_.columns.axes.size() < 2))) continue;
      costs.at(number) = total_cost() * (number == usual ? 1 : 1.15);
      options.push_back(number);
    }
    const int64_t best = std::ranges::min(options, {}, [&](int64_t number) { return costs.at(number); });
    std::erase_if(options, [&](int64_t number) { return costs.at(number) > 1.3 * costs.at(best); });
    assign(decider_.decide("sides", best, options));
  }

  /// The sums fill the registers, but for one vector of each column, one broadcast, and a product if integers cannot
  /// be multiplied and added at once. Rows that are not a constant way apart each need a register for their address
  /// too, and those that are whole pages apart compete for the ways of one set of L1.
  int tile_rows(int vectors) const {
    const Side& rows = schedule_.rows;
    const bool evenly_spaced = rows.axes.size() == 1 && is_static(schedule_.steps) && is_static(rows.axes);
    const bool collide =
        evenly_spaced && is_plain_load(rows) &&
        accesses_.stride(accesses_.feeding(rows.value)[0], rows.axes[0]).value_or(1) * bytes_ % kPageBytes == 0;
    const int spare = rows.element == DType::Int16 && !target_.multiplies_bytes ? 2 : 1;
    return std::min((target_.vector_registers - vectors - spare) / vectors,
                    evenly_spaced && !collide && vectors < 3 ? 12 : 8);
  }

  // A symbolic size is taken to be large, and to waste nothing at the edge.
  int64_t row_count() const { return is_static(schedule_.rows.axes) ? points(schedule_.rows.axes) : 480; }
  int64_t column_count() const {
    return is_static(schedule_.columns.axes) ? points(schedule_.columns.axes) : 16 * schedule_.lanes;
  }

  /// For one step of the whole result, with what is wasted at its edges.
  double tile_cost(int64_t vectors) const {
    const int rows = tile_rows(static_cast<int>(vectors));
    const int64_t strips = row_count() / rows;
    return static_cast<double>(divide_up(column_count(), vectors * schedule_.lanes)) *
           (static_cast<double>(strips) * step_cost(rows, vectors) + step_cost(row_count() % rows, vectors));
  }

  std::vector<int64_t> possible_vectors() const {
    std::vector<int64_t> options;
    for (int vectors = 1; tile_rows(vectors) >= std::max(vectors, 4); ++vectors) options.push_back(vectors);
    return options;
  }

  /// How many vectors wide the panels are, if the columns are stored as such.
  std::optional<int64_t> stored_vectors() const {
    const Side& columns = schedule_.columns;
    if (columns.axes.size() < 2 || !is_plain_load(columns) || !is_static(columns.axes) ||
        contiguous(accesses_.feeding(columns.value), columns.axes) == 0)
      return std::nullopt;
    const int64_t width = accesses_.extent(columns.axes.back());
    const bool fits =
        width % schedule_.lanes == 0 && std::ranges::count(possible_vectors(), width / schedule_.lanes) > 0;
    return fits && step_stride(columns) == width ? std::optional(width / schedule_.lanes) : std::nullopt;
  }

  int64_t best_vectors() const {
    if (const std::optional<int64_t> stored = stored_vectors()) return *stored;
    return std::ranges::min(possible_vectors(), {}, [&](int64_t vectors) { return tile_cost(vectors); });
  }

  void choose_tile() {
    const int64_t best = best_vectors();
    std::vector<int64_t> options = possible_vectors();
    std::erase_if(options, [&](int64_t vectors) { return tile_cost(vectors) > 1.15 * tile_cost(best); });
    const auto vectors = static_cast<int>(decider_.decide("tile_vectors", best, options));
    schedule_.columns.tile = vectors * schedule_.lanes;
    schedule_.rows.tile = tile_rows(vectors);
  }

  /// Whether one step takes the side past all the runs, which then follow each other.
  bool interleaves_runs(const Accesses::Access& load) const {
    if (schedule_.runs.empty() || !is_static(schedule_.runs) || points(schedule_.runs) > kMostInterleavedRuns)
      return false;
    ir::Expr stride = 1;
    for (size_t i = schedule_.runs.size(); i-- > 0; stride *= kernel_.axes[schedule_.runs[i]].extent) {
      if (stride_of(load.index, schedule_.runs[i]) != stride) return false;
    }
    return stride_of(load.index, schedule_.steps[0]) == stride;
  }

  Packing packing(const Side& side) const {
    const auto loads = accesses_.feeding(side.value);
    const int along_tile = contiguous(loads, side.axes);
    if (contiguous(loads, schedule_.steps) > along_tile) return Packing::AlongRuns;
    const auto interleaved = std::ranges::count_if(loads, [&](const auto& load) { return interleaves_runs(load); });
    return interleaved > along_tile && !grouping_ ? Packing::AcrossRuns : Packing::AlongTile;
  }

  /// Steps farther apart would keep evicting each other from L2.
  bool is_near(int64_t stride) const { return is_static(schedule_.rows.axes) && stride * bytes_ <= 2048; }

  /// The rows' `step_stride`, if they could be read where they lie. A group must then be a whole word in memory.
  std::optional<int64_t> stride_in_place() const {
    const Side& rows = schedule_.rows;
    if (!is_plain_load(rows)) return std::nullopt;
    const bool has_words = !grouping_ || (kernel_.body[rows.value].dtype == rows.element &&
                                          contiguous(accesses_.feeding(rows.value), schedule_.steps) > 0 &&
                                          divide_exactly(kernel_.axes[schedule_.steps[0]].extent, schedule_.group));
    return has_words ? step_stride(rows) : std::nullopt;
  }

  /// For rows that are not read in place. Narrow ones only need widening, or a whole word at the end of each run.
  Packing row_packing() const {
    const Side& rows = schedule_.rows;
    const bool is_narrow = grouping_ || under_widening(kernel_, rows.value) != rows.value;
    const auto loads = accesses_.feeding(rows.value);
    const bool lies_along_steps = contiguous(loads, schedule_.steps) >= std::max(contiguous(loads, rows.axes), 1);
    return is_narrow && lies_along_steps ? Packing::Straight : packing(rows);
  }

  Packing choose_row_packing() {
    const std::optional<int64_t> stride = stride_in_place();
    if (!stride) return row_packing();
    if (*stride <= 1) return Packing::None;
    return decide_flag("pack_rows", !is_near(*stride)) ? row_packing() : Packing::None;
  }

  /// Columns that lie much as a panel would are left where they are.
  Packing choose_column_packing() {
    const Side& columns = schedule_.columns;
    if (grouping_ || !is_plain_load(columns) || contiguous(accesses_.feeding(columns.value), columns.axes) == 0)
      return packing(columns);
    const std::optional<int64_t> stride = step_stride(columns);
    if (!stride || !divide_exactly(kernel_.axes[columns.axes.back()].extent, columns.tile)) return packing(columns);
    const bool small = is_static(schedule_.steps) && *stride * points(schedule_.steps) * bytes_ <= target_.l1_bytes;
    const bool near = is_static(columns.axes) && (*stride <= 2 * columns.tile || small);
    return decide_flag("pack_columns", !near) ? packing(columns) : Packing::None;
  }

  /// A strip of rows stays in L1. This sets the order of the sums, so the number of threads has no say in it.
  void choose_depth_blocks() {
    const int64_t usual = target_.l1_bytes / 16 / bytes_;
    const int64_t steps = run_steps();
    const int64_t runs = points(schedule_.runs);
    const int64_t deepest = steps * runs <= usual / 2
                                ? usual
                                : decider_.decide("depth_block", row_count() >= kMostBlockRows ? 2 * usual : usual,
                                                  {usual / 2, usual, 2 * usual});
    const bool interleaved =
        schedule_.rows.packing == Packing::AcrossRuns || schedule_.columns.packing == Packing::AcrossRuns;
    const int64_t longest = interleaved ? deepest * 5 / 4 / runs : deepest;
    const int64_t guess = schedule_.runs.empty() ? longest / 2 : std::min(longest, steps);
    schedule_.step_block = is_static(schedule_.steps) ? even_block(steps, longest, schedule_.lanes)
                                                      : block_size(std::max<int64_t>(guess, 1), 1, schedule_.lanes);
    const int64_t most_runs = std::max<int64_t>(deepest * 5 / 4 / schedule_.step_block, 1);
    schedule_.run_block = interleaved ? runs : is_static(schedule_.runs) ? even_block(runs, most_runs, 1) : most_runs;
  }

  /// Whether the rows are read in place and stay in L2, so that going over them again costs next to nothing.
  bool has_light_rows() const {
    const Side& rows = schedule_.rows;
    return rows.packing == Packing::None && !kernel_.serial && points(rows.axes) <= kMostBlockRows &&
           points(rows.axes) * all_steps() * bytes_ <= target_.l2_bytes / 2;
  }

  /// With few rows, waiting for the columns would be a good part of the time. Even those that fit in L2 are seldom
  /// there, since a model's other weights have passed through it.
  void choose_prefetch() {
    const int64_t bytes = points(schedule_.batch) * points(schedule_.columns.axes) * all_steps() * bytes_;
    if (bytes < target_.l2_bytes / (has_light_rows() ? 8 : 2) || accesses_.feeding(schedule_.columns.value).empty())
      return;
    schedule_.prefetch = decide_flag("prefetch", points(schedule_.rows.axes) <= kMostBlockRows);
  }

  /// After a shallow product, waiting for the lines of a large result would be a good part of the time.
  void choose_result_prefetch() {
    const std::vector stores(accesses_.all().begin(), accesses_.all().begin() + std::ssize(kernel_.stores));
    if (kernel_.serial || !is_static(schedule_.runs) || !is_static(schedule_.steps) || all_steps() > kShallowDepth ||
        accesses_.points(outer_axes(kernel_)) * bytes_ < target_.l2_bytes / 8 ||
        contiguous(stores, schedule_.columns.axes) < std::ssize(stores))
      return;
    schedule_.prefetch_results = decide_flag("prefetch_results", true);
  }

  bool has_one_pass() const {
    return is_static(schedule_.runs) && is_static(schedule_.steps) && points(schedule_.runs) <= schedule_.run_block &&
           run_steps() <= schedule_.step_block;
  }

  /// Whether no vector of the last panel lies wholly past the end of the columns.
  bool fills_its_vectors() const {
    const Side& columns = schedule_.columns;
    const ir::Expr count = ir::element_count(extents(kernel_, columns.axes));
    return divide_exactly(count, columns.tile) ||
           (count.is_constant() && count.constant() % columns.tile > columns.tile - schedule_.lanes);
  }

  /// Whether the epilogue is a few plain instructions on whole vectors, so that each register can have a copy of it.
  bool has_short_epilogue() const {
    const AxisList& columns = schedule_.columns.axes;
    const ir::AxisSet inner = inner_axes(kernel_);
    int64_t length = 0;
    for (int position = 0; position < std::ssize(kernel_.body); ++position) {
      const ir::Instruction& instruction = kernel_.body[position];
      const ir::AxisSet axes = accesses_.dependence().axes(position);
      if (axes == 0 || (axes & inner) != 0 || instruction.reduces()) continue;
      if (info(instruction.op).kind == ir::OpKind::Math || instruction.op == ir::Op::Philox) return false;
      ++length;
    }
    const auto is_cheap = [&](const Accesses::Access& access) {
      return (access.axes & inner) != 0 || (access.axes & set_of(columns)) == 0 || streams(access, columns);
    };
    return length <= kLongestTileEpilogue && std::ranges::all_of(accesses_.all(), is_cheap);
  }

  /// The shallower a product, the more it gains if its sums skip scratch. A small one would not repay the longer code.
  void choose_epilogue() {
    const bool is_small =
        !kernel_.serial && accesses_.points(inner_axes(kernel_) | outer_axes(kernel_)) < kSmallestTask * 4;
    if (is_small || !has_one_pass() || !is_static(schedule_.rows.axes) || !fills_its_vectors() || !has_short_epilogue())
      return;
    schedule_.finishes_tiles = decide_flag("finish_tiles", all_steps() <= kDeepestTileEpilogue);
  }

  /// A block of columns stays in L2 while the strips go by.
  void choose_blocks() {
    Side& rows = schedule_.rows;
    Side& columns = schedule_.columns;
    const int64_t depth = all_steps();
    // Nothing asks ahead for a thread's first block, so that had better be small.
    const bool is_narrow = has_light_rows() && points(rows.axes) <= kMostBlockRows / 4;
    const int64_t share = decider_.decide("l2_share", schedule_.prefetch ? (is_narrow ? 16 : 4) : 2, {2, 4, 8, 16});
    const int64_t panel_bytes = schedule_.run_block * schedule_.step_block * columns.tile * bytes_;
    const int64_t widest = std::max<int64_t>(target_.l2_bytes / share / panel_bytes, 1) * columns.tile;

    const int64_t m = is_static(rows.axes) ? points(rows.axes) : kSymbolicBlockRows;
    const int64_t n = is_static(columns.axes) ? points(columns.axes) : std::min(widest, kSymbolicBlockRows);
    const int64_t batch = points(schedule_.batch);
    // Columns that are not packed cost nothing to use again, and short tasks even out among the threads.
    const bool free_columns = columns.packing == Packing::None && !schedule_.prefetch;
    // In one pass no sums wait in scratch, so nothing speaks against more rows for the same packing.
    const bool is_tall = has_one_pass() && columns.packing != Packing::None;
    const int64_t usual = free_columns ? kMostBlockRows / 4 : is_tall ? 2 * kMostBlockRows : kMostBlockRows;
    const int64_t highest = decider_.decide(
        "block_rows", usual, {kMostBlockRows / 4, kMostBlockRows / 2, kMostBlockRows, 2 * kMostBlockRows});
    int64_t row_blocks = divide_up(m, highest);
    int64_t column_blocks = divide_up(n, widest);
    const int64_t strips = divide_up(m, rows.tile);
    const int64_t panels = divide_up(n, columns.tile);
    const auto can_cut_rows = [&] { return is_static(rows.axes) && row_blocks < strips; };
    const auto is_unbalanced = [&] {
      rows.block = block_size(m, row_blocks, rows.tile);
      columns.block = block_size(n, column_blocks, columns.tile);
      const int64_t tasks = batch * divide_up(m, rows.block) * divide_up(n, columns.block);
      const int64_t busiest =
          divide_up(tasks, target_.threads) * (rows.block / rows.tile) * (columns.block / columns.tile);
      return busiest * target_.threads * 20 > batch * strips * panels * 21 && tasks < 8 * target_.threads &&
             batch * m * n * depth / tasks >= 2 * kSmallestTask && target_.threads > 1 && !kernel_.serial;
    };
    // Cutting the rows means packing the columns once more, and cutting the columns means reading the rows once more.
    // In place, that is much the cheaper.
    const int64_t aspect = columns.packing != Packing::None && rows.packing == Packing::None ? 4 : 1;
    while (is_unbalanced() && (can_cut_rows() || column_blocks < panels)) {
      const bool cut_rows = can_cut_rows() && (column_blocks >= panels || m / row_blocks > aspect * n / column_blocks);
      ++(cut_rows ? row_blocks : column_blocks);
    }
  }

  Decider& decider_;
  const Kernel& kernel_;
  const Target& target_;
  Accesses accesses_;
  int bytes_;
  std::optional<Grouping> grouping_;
  TileSchedule schedule_;
};

}  // namespace

int find_dot(const Kernel& kernel) {
  return static_cast<int>(std::ranges::find(kernel.body, ir::Instruction::Kind::Dot, &ir::Instruction::kind) -
                          kernel.body.begin());
}

std::vector<int64_t> panel_widths(const Target& target) {
  std::vector<int64_t> widths =
      target.vector_registers >= 32 ? std::vector<int64_t>{4, 3, 5, 2} : std::vector<int64_t>{2, 3};
  for (int64_t& width : widths) width *= target.vector_bytes;
  return widths;
}

TileSchedule choose_tiles(const Kernel& kernel, const Target& target, std::span<const int64_t> hints,
                          Decider& decider) {
  return TileChooser(kernel, target, hints, decider).choose();
}

}  // namespace hagane::codegen
