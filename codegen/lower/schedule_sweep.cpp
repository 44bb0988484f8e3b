// Chooses the vector axis, loop order and task size of a sweep.

#include <algorithm>
#include <bit>
#include <map>

#include "codegen/lower/accesses.h"
#include "codegen/lower/factor.h"

namespace hagane::codegen {
namespace {

using ir::Instruction;
using ir::Kernel;

// Costs count vector instructions.
constexpr int kMathCost = 16;
constexpr int kHorizontalCost = 12;              // of combining the lanes of one accumulator
constexpr int kLeastPointCost = 8;               // of fetching a vector that another core has written
constexpr int64_t kTaskCost = int64_t{1} << 14;  // a few microseconds, against tens of nanoseconds to hand a task out
constexpr int64_t kLongestCachedRow = int64_t{1} << 18;
constexpr int64_t kShortRowVectors = 32;

int cost_of(const Instruction& instruction) {
  if (instruction.kind == Instruction::Kind::Constant) return 0;
  return instruction.kind == Instruction::Kind::Apply && info(instruction.op).kind == ir::OpKind::Math ? kMathCost : 1;
}

class SweepChooser {
 public:
  SweepChooser(const Kernel& kernel, const Target& target, std::span<const int64_t> hints)
      : kernel_(kernel),
        target_(target),
        accesses_(kernel, hints),
        inner_(inner_axes(kernel)),
        l2_bytes_(target.l2_bytes),
        threads_(kernel.serial ? 1 : target.threads),
        has_registers_to_spare_(target.vector_registers >= 32) {
    const bool narrow = std::ranges::any_of(kernel.buffers, [](DType dtype) { return element_size(dtype) < 8; });
    const bool doubles = std::ranges::count(kernel.body, DType::Float64, &Instruction::dtype) > 0;
    native_lanes_ = target.vector_bytes / (narrow || !doubles ? 4 : 8);
    for (int position = 0; position < std::ssize(kernel.body); ++position) {
      const Instruction& instruction = kernel.body[position];
      reductions_ += instruction.reduces() ? 1 : 0;
      if (instruction.reduces() || is_per_point(accesses_.dependence().axes(position)))
        point_cost_ += cost_of(instruction);
    }
  }

  SweepSchedule choose(Decider& decider) const {
    SweepSchedule schedule = {.outer = accesses_.by_stride(outer_axes(kernel_), accesses_.all()),
                              .inner = accesses_.by_stride(inner_, accesses_.all())};
    if (kernel_.kind == Kernel::Kind::Scatter || kernel_.kind == Kernel::Kind::Scan)
      schedule.inner = ordered_inner_axes(kernel_);

    if (const auto axis = vector_axis(schedule)) {
      schedule.along_rows = kernel_.axes[*axis].inner;
      AxisList& list = schedule.along_rows ? schedule.inner : schedule.outer;
      std::erase(list, *axis);
      list.push_back(*axis);
      schedule.width = {lanes(*axis), static_cast<int>(decider.decide("unroll", unroll(*axis), {1, 2, 4}))};
      if (schedule.along_rows && kernel_.kind == Kernel::Kind::Contraction) multiply_groups(schedule, decider);
    }
    const int64_t task_cost = decider.decide("task_cost", kTaskCost, {kTaskCost / 4, 4 * kTaskCost});
    schedule.task_points =
        std::max<int64_t>(task_cost * schedule.width.lanes / std::max(point_cost_, kLeastPointCost), 1);
    schedule.cache_rows =
        accesses_.points(inner_) * (schedule.along_rows ? 1 : schedule.width.wide()) <= kLongestCachedRow;
    const bool waits = waits_for_memory(schedule) || streams_narrow_matrix(schedule);
    if (waits && decider.decide("prefetch", 1, {0}) != 0) schedule.prefetch_pass = busiest_pass();
    if (has_short_rows(schedule)) schedule.row_block = decider.decide("row_block", 8, {1, 4, 16});
    if (sums_wide_columns(schedule)) take_turns(schedule, decider);
    return schedule;
  }

 private:
  /// Vectors of narrow factors have as many more lanes as a group has elements.
  void multiply_groups(SweepSchedule& schedule, Decider& decider) const {
    const std::optional<Grouping> grouping = choose_grouping(kernel_, target_, decider);
    const int64_t vectors = grouping ? length(schedule.inner.back()) / (native_lanes_ * grouping->size()) : 0;
    if (vectors == 0 || reductions_ != 1) return;
    schedule.grouping = grouping;
    schedule.width = {native_lanes_ * grouping->size(),
                      static_cast<int>(std::bit_floor<uint64_t>(std::min<int64_t>(schedule.width.unroll, vectors)))};
  }

  bool has_short_rows(const SweepSchedule& schedule) const {
    const ir::Expr row = ir::element_count(extents(kernel_, schedule.inner));
    return kernel_.kind == Kernel::Kind::Reduction && schedule.along_rows && !schedule.outer.empty() &&
           row.is_constant() && row.constant() <= kShortRowVectors * native_lanes_ && revisits_rows(kernel_) &&
           !kernel_.fallible();
  }

  /// Going down one strip of a wide matrix after another would take a few lines at a time from each page of memory.
  bool sums_wide_columns(const SweepSchedule& schedule) const {
    if (schedule.along_rows || schedule.outer.empty() || schedule.inner.size() != 1 || reductions_ == 0) return false;
    const auto is_other_reduction = [](const Instruction& it) {
      return it.kind == Instruction::Kind::Reduce ? it.op != ir::Op::Sum || !is_floating_point(it.dtype)
                                                  : it.kind == Instruction::Kind::Dot && !is_floating_point(it.dtype);
    };
    if (std::ranges::any_of(kernel_.body, is_other_reduction) || revisits_rows(kernel_) || kernel_.fallible())
      return false;
    const int axis = schedule.outer.back();
    const int64_t plane_bytes = 4 * accesses_.extent(axis) * accesses_.points(inner_);
    return kernel_.axes[axis].extent.is_constant() && kernel_.axes[schedule.inner[0]].extent.is_constant() &&
           accesses_.extent(axis) >= 4 * schedule.width.wide() && plane_bytes >= l2_bytes_ / 2 &&
           std::ranges::all_of(accesses_.all(), [&](const Accesses::Access& access) { return is_cheap(access, axis); });
  }

  /// Each task takes as many columns as it can.
  void take_turns(SweepSchedule& schedule, Decider& decider) const {
    constexpr int64_t kMostColumns = 2048;
    schedule.turn_points = decider.decide("turn_points", 8, {0, 4, 16});
    if (schedule.turn_points == 0) return;
    const int64_t columns = accesses_.extent(schedule.outer.back());
    const int64_t tasks = (columns + threads_ * kMostColumns - 1) / (threads_ * kMostColumns) * threads_;
    schedule.task_points = (columns + tasks - 1) / tasks * accesses_.points(inner_);
  }

  /// In several passes over each row, one would only wait for memory, and another only compute.
  bool waits_for_memory(const SweepSchedule& schedule) const {
    const int64_t row_bytes = 4 * accesses_.points(inner_);
    return schedule.along_rows && !schedule.outer.empty() && revisits_rows(kernel_) && row_bytes <= l2_bytes_ / 8 &&
           row_bytes * accesses_.points(outer_axes(kernel_)) >= l2_bytes_;
  }

  /// Widening takes so many instructions that the processor does not look far enough ahead by itself.
  bool streams_narrow_matrix(const SweepSchedule& schedule) const {
    if (kernel_.kind != Kernel::Kind::Contraction || !schedule.along_rows || schedule.outer.empty()) return false;
    return std::ranges::any_of(kernel_.body, [&](const Instruction& it) {
      return it.kind == Instruction::Kind::Load && element_size(it.dtype) < 4 &&
             element_size(it.dtype) * accesses_.points(accesses_.dependence().axes(it.index)) >= l2_bytes_ / 4;
    });
  }

  int busiest_pass() const {
    std::map<int, int> costs;
    for (int position = 0; position < std::ssize(kernel_.body); ++position) {
      if (is_per_point(accesses_.dependence().axes(position)))
        costs[accesses_.dependence().stage(position)] += cost_of(kernel_.body[position]);
    }
    return costs.empty() ? -1 : std::ranges::max_element(costs, {}, [](const auto& it) { return it.second; })->first;
  }

  bool is_per_point(ir::AxisSet axes) const { return inner_ == 0 ? axes != 0 : (axes & inner_) != 0; }

  /// A symbolic extent may turn out far greater than its hint.
  int64_t length(int axis) const {
    const bool symbolic = !kernel_.axes[axis].extent.is_constant();
    return std::max<int64_t>(accesses_.extent(axis), symbolic ? 8 * native_lanes_ : 1);
  }

  int lanes(int axis) const {
    return static_cast<int>(std::bit_ceil<uint64_t>(std::min<int64_t>(length(axis), native_lanes_)));
  }

  /// Reductions want independent chains of additions, and columns want whole cache lines.
  int unroll(int axis) const {
    const bool streams =
        std::ranges::all_of(accesses_.all(), [&](const Accesses::Access& access) { return is_cheap(access, axis); });
    if (!streams) return 1;
    const int wanted = inner_ != 0 && point_cost_ <= (has_registers_to_spare_ ? 24 : 8) ? 4 : point_cost_ <= 64 ? 2 : 1;
    return static_cast<int>(std::bit_floor<uint64_t>(std::clamp<int64_t>(length(axis) / native_lanes_, 1, wanted)));
  }

  bool is_cheap(const Accesses::Access& access, int axis) const {
    return (access.axes & ir::axis_bit(axis)) == 0 || accesses_.is_contiguous(access, axis);
  }

  bool can_vectorize(int axis) const {
    const bool ordered = kernel_.kind == Kernel::Kind::Scatter || kernel_.kind == Kernel::Kind::Scan;
    if (ordered && kernel_.axes[axis].inner) return false;
    return std::ranges::none_of(kernel_.axes, [&](const ir::Axis& other) { return depends_on(other.extent, axis); });
  }

  /// For each point of the domain.
  double cost(int axis) const {
    const auto row = static_cast<double>(accesses_.points(inner_));
    double per_vector = point_cost_;
    for (const Accesses::Access& access : accesses_.all()) {
      if (is_cheap(access, axis)) continue;
      const int64_t stride = accesses_.stride(access, axis).value_or(0);
      const bool shuffled = &access - accesses_.all().data() >= std::ssize(kernel_.stores) && stride > 1 && stride <= 4;
      per_vector +=
          static_cast<double>(shuffled ? 2 * stride : 3 * lanes(axis)) / (is_per_point(access.axes) ? 1 : row);
    }
    const int64_t vectors = (length(axis) + lanes(axis) - 1) / lanes(axis);
    const double horizontal = kernel_.axes[axis].inner ? kHorizontalCost * reductions_ / row : 0;
    return per_vector * static_cast<double>(vectors) / static_cast<double>(length(axis)) + horizontal;
  }

  std::optional<int> vector_axis(const SweepSchedule& order) const {
    std::optional<int> best;
    for (const AxisList* list : {&order.outer, &order.inner}) {
      for (const int axis : *list) {
        if (can_vectorize(axis) && (!best || cost(axis) <= cost(*best))) best = axis;
      }
    }
    return best;
  }

  const Kernel& kernel_;
  const Target& target_;
  Accesses accesses_;
  ir::AxisSet inner_;
  int64_t l2_bytes_;
  int threads_;
  bool has_registers_to_spare_;
  int native_lanes_ = 1;
  int reductions_ = 0;
  int point_cost_ = 1;
};

}  // namespace

SweepSchedule choose_sweep(const Kernel& kernel, const Target& target, std::span<const int64_t> hints,
                           Decider& decider) {
  return SweepChooser(kernel, target, hints).choose(decider);
}

}  // namespace hagane::codegen
