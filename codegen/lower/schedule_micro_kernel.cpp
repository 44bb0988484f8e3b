// Chooses the sides, the register tile and the packing of a contraction.

#include <algorithm>
#include <array>
#include <cmath>

#include "codegen/lower/factor.h"
#include "codegen/lower/tile_draft.h"

namespace hagane::codegen {
namespace {

using Packing = Side::Packing;

constexpr int64_t kMostInterleavedRuns = 64;
constexpr int64_t kPageBytes = 4096;

// What moving one element costs, in multiplications of a vector.
constexpr double kStreamed = 0.1;
constexpr double kTransposed = 0.35;
constexpr double kGathered = 1.5;

/// Of one step of a tile, in multiplications. Loads take a little, and most of all those that stream from L2.
double step_cost(int64_t rows, int64_t vectors) {
  if (rows == 0) return 0;
  return static_cast<double>(10 * std::max<int64_t>(rows * vectors, kChainsInFlight) + rows + 2 * vectors) / 10;
}

class MicroKernelChooser {
 public:
  explicit MicroKernelChooser(TileDraft& draft)
      : draft_(draft),
        kernel_(draft.kernel),
        accesses_(draft.accesses),
        schedule_(draft.schedule),
        grouping_(choose_grouping(draft.kernel, draft.target, draft.decider)) {}

  void choose() {
    if (grouping_) schedule_.group = grouping_->size();
    choose_sides();
    choose_tile();
    schedule_.rows.packing = choose_row_packing();
    schedule_.columns.packing = choose_column_packing();
  }

 private:
  bool is_plain_load(const Side& side) const { return kernel_.body[side.value].kind == ir::Instruction::Kind::Load; }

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
    const std::vector stores = draft_.stores();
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
    const auto depth = static_cast<double>(draft_.all_steps());
    const auto moving = [&](const Accesses::Access& access) {
      return draft_.streams(access, columns.axes) ? kStreamed : kGathered;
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
    const std::vector stores = draft_.stores();
    assign(0);
    const int64_t usual = draft_.contiguous(stores, accesses_.by_stride(set_of(schedule_.rows.axes), stores)) >
                                  draft_.contiguous(stores, schedule_.columns.axes)
                              ? 1
                              : 0;
    const bool known =
        draft_.has_static_depth() && draft_.is_static(schedule_.rows.axes) && draft_.is_static(schedule_.columns.axes);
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
    assign(draft_.decider.decide("sides", best, options));
  }

  /// The sums fill the registers, but for one vector of each column, one broadcast, and a product if integers cannot
  /// be multiplied and added at once. Rows that are not a constant way apart each need a register for their address
  /// too, and those that are whole pages apart compete for the ways of one set of L1.
  int tile_rows(int vectors) const {
    const Side& rows = schedule_.rows;
    const bool evenly_spaced =
        rows.axes.size() == 1 && draft_.is_static(schedule_.steps) && draft_.is_static(rows.axes);
    const bool collide =
        evenly_spaced && is_plain_load(rows) &&
        accesses_.stride(accesses_.feeding(rows.value)[0], rows.axes[0]).value_or(1) * draft_.bytes % kPageBytes == 0;
    const int spare = rows.element == DType::Int16 && !draft_.target.multiplies_bytes ? 2 : 1;
    return std::min((draft_.target.vector_registers - vectors - spare) / vectors,
                    evenly_spaced && !collide && vectors < 3 ? 12 : 8);
  }

  // A symbolic size is taken to be large, and to waste nothing at the edge.
  int64_t row_count() const { return draft_.is_static(schedule_.rows.axes) ? draft_.points(schedule_.rows.axes) : 480; }
  int64_t column_count() const {
    return draft_.is_static(schedule_.columns.axes) ? draft_.points(schedule_.columns.axes) : 16 * schedule_.lanes;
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
    if (columns.axes.size() < 2 || !is_plain_load(columns) || !draft_.is_static(columns.axes) ||
        draft_.contiguous(accesses_.feeding(columns.value), columns.axes) == 0)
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
    const auto vectors = static_cast<int>(draft_.decider.decide("tile_vectors", best, options));
    schedule_.columns.tile = vectors * schedule_.lanes;
    schedule_.rows.tile = tile_rows(vectors);
  }

  /// Whether one step takes the side past all the runs, which then follow each other.
  bool interleaves_runs(const Accesses::Access& load) const {
    if (schedule_.runs.empty() || !draft_.is_static(schedule_.runs) ||
        draft_.points(schedule_.runs) > kMostInterleavedRuns)
      return false;
    ir::Expr stride = 1;
    for (size_t i = schedule_.runs.size(); i-- > 0; stride *= kernel_.axes[schedule_.runs[i]].extent) {
      if (stride_of(load.index, schedule_.runs[i]) != stride) return false;
    }
    return stride_of(load.index, schedule_.steps[0]) == stride;
  }

  Packing packing(const Side& side) const {
    const auto loads = accesses_.feeding(side.value);
    const int along_tile = draft_.contiguous(loads, side.axes);
    if (draft_.contiguous(loads, schedule_.steps) > along_tile) return Packing::AlongRuns;
    const auto interleaved = std::ranges::count_if(loads, [&](const auto& load) { return interleaves_runs(load); });
    return interleaved > along_tile && !grouping_ ? Packing::AcrossRuns : Packing::AlongTile;
  }

  /// Steps farther apart would keep evicting each other from L2.
  bool is_near(int64_t stride) const { return draft_.is_static(schedule_.rows.axes) && stride * draft_.bytes <= 2048; }

  /// The rows' `step_stride`, if they could be read where they lie. A group must then be a whole word in memory.
  std::optional<int64_t> stride_in_place() const {
    const Side& rows = schedule_.rows;
    if (!is_plain_load(rows)) return std::nullopt;
    const bool has_words = !grouping_ || (kernel_.body[rows.value].dtype == rows.element &&
                                          draft_.contiguous(accesses_.feeding(rows.value), schedule_.steps) > 0 &&
                                          divide_exactly(kernel_.axes[schedule_.steps[0]].extent, schedule_.group));
    return has_words ? step_stride(rows) : std::nullopt;
  }

  /// For rows that are not read in place. Narrow ones only need widening, or a whole word at the end of each run.
  Packing row_packing() const {
    const Side& rows = schedule_.rows;
    const bool is_narrow = grouping_ || under_widening(kernel_, rows.value) != rows.value;
    const auto loads = accesses_.feeding(rows.value);
    const bool lies_along_steps =
        draft_.contiguous(loads, schedule_.steps) >= std::max(draft_.contiguous(loads, rows.axes), 1);
    return is_narrow && lies_along_steps ? Packing::Straight : packing(rows);
  }

  Packing choose_row_packing() {
    const std::optional<int64_t> stride = stride_in_place();
    if (!stride) return row_packing();
    if (*stride <= 1) return Packing::None;
    return draft_.decide_flag("pack_rows", !is_near(*stride)) ? row_packing() : Packing::None;
  }

  /// Columns that lie much as a panel would are left where they are.
  Packing choose_column_packing() {
    const Side& columns = schedule_.columns;
    if (grouping_ || !is_plain_load(columns) || draft_.contiguous(accesses_.feeding(columns.value), columns.axes) == 0)
      return packing(columns);
    const std::optional<int64_t> stride = step_stride(columns);
    if (!stride || !divide_exactly(kernel_.axes[columns.axes.back()].extent, columns.tile)) return packing(columns);
    const bool small = draft_.is_static(schedule_.steps) &&
                       *stride * draft_.points(schedule_.steps) * draft_.bytes <= draft_.target.l1_bytes;
    const bool near = draft_.is_static(columns.axes) && (*stride <= 2 * columns.tile || small);
    return draft_.decide_flag("pack_columns", !near) ? packing(columns) : Packing::None;
  }

  const TileDraft& draft_;
  const ir::Kernel& kernel_;
  const Accesses& accesses_;
  TileSchedule& schedule_;
  std::optional<Grouping> grouping_;
};

}  // namespace

std::vector<int64_t> panel_widths(const Target& target) {
  std::vector<int64_t> widths =
      target.vector_registers >= 32 ? std::vector<int64_t>{4, 3, 5, 2} : std::vector<int64_t>{2, 3};
  for (int64_t& width : widths) width *= target.vector_bytes;
  return widths;
}

void choose_micro_kernel(TileDraft& draft) { MicroKernelChooser(draft).choose(); }

}  // namespace hagane::codegen
