#include "codegen/lower/gpu/schedule.h"

#include <algorithm>
#include <bit>

#include "codegen/lower/accesses.h"

namespace hagane::codegen::gpu {
namespace {

using ir::Expr;
using ir::Kernel;
using ir::loop::kWidestAccess;

constexpr int kMostLanes = 8;
constexpr int kMostThreads = 1024;
constexpr int kUsualThreads = 256;
constexpr int kFewestThreads = 128;
constexpr int64_t kBusyThreads = 1024;  // on one multiprocessor, enough to hide the latency of memory
constexpr int kLoadedRegisters = 32;    // what the loads that are under way together may fill
constexpr int kResidentRegisters = 64;  // and those of a row that stays
constexpr int64_t kShortestTransposed = 16;
constexpr int64_t kLongestUnsplit = 32;  // steps of one thread, which take about as long as another launch
constexpr int64_t kShortestPiece = 8;

int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

std::vector<int64_t> powers_of_two(int64_t low, int64_t high) {
  std::vector<int64_t> powers;
  for (int64_t power = low; power <= high; power *= 2) powers.push_back(power);
  return powers;
}

class Chooser {
 public:
  Chooser(const Kernel& kernel, Lowering& lowering)
      : kernel_(kernel),
        lowering_(lowering),
        accesses_(kernel, lowering.hints()),
        busy_threads_(lowering.target().multiprocessors * kBusyThreads) {
    for (const ir::Store& store : kernel.stores) bytes_.push_back(element_size(kernel.buffers[store.buffer]));
    for (const ir::Instruction& load : kernel.body) {
      if (load.kind == ir::Instruction::Kind::Load) bytes_.push_back(element_size(load.dtype));
    }
    for (const Accesses::Access& access : accesses_.all()) most_ = std::max(most_, accesses_.points(access.axes));
  }

  MapSchedule map(ir::AxisSet axes, bool vectors) {
    MapSchedule schedule = {.axes = accesses_.by_stride(axes, accesses_.all())};
    if (schedule.axes.empty()) return {.threads = ir::loop::kWarpThreads};
    if (vectors) schedule.lanes = choose_lanes(schedule.axes.back());
    const int64_t items = accesses_.points(axes) / schedule.lanes;
    const int64_t affordable = kLoadedRegisters / registers(axes, schedule.lanes);
    int64_t unroll = std::min({items / (2 * busy_threads_), affordable, int64_t{schedule.lanes > 1 ? 2 : 4}});
    if (const int read = read_axis(schedule.axes); read >= 0 && decide("patches", 1, {0, 1}) != 0) {
      schedule.read_axis = read;
      unroll = std::min(items / busy_threads_, std::min<int64_t>(affordable, 4));
    }
    schedule.unroll = decide("unroll", std::bit_floor<uint64_t>(std::max<int64_t>(unroll, 1)), {1, 2, 4});
    schedule.threads = decide("threads", items < busy_threads_ ? kFewestThreads : kUsualThreads, {128, 256, 512});
    return schedule;
  }

  RowSchedule rows() {
    RowSchedule schedule = {.outer = accesses_.by_stride(outer_axes(kernel_), accesses_.all()),
                            .inner = accesses_.by_stride(inner_axes(kernel_), accesses_.all())};
    const bool along = schedule.outer.empty() || weight(schedule.inner.back()) >= weight(schedule.outer.back());
    schedule.teams.neighbours = schedule.outer.empty() || decide("along_rows", along ? 1 : 0, {0, 1}) != 0;
    schedule.lanes = choose_lanes((schedule.teams.neighbours ? schedule.inner : schedule.outer).back());
    const int inner_lanes = schedule.teams.neighbours ? schedule.lanes : 1;
    const int outer_lanes = schedule.lanes / inner_lanes;
    const int64_t rows = divide_up(accesses_.points(outer_axes(kernel_)), outer_lanes);
    const Expr items = floor_div(count(kernel_, schedule.inner), inner_lanes);
    int64_t likely_items = divide_up(accesses_.points(inner_axes(kernel_)), inner_lanes);
    // Rows as few as these are the whole of the work, however short the first ones were.
    if (!items.is_constant() && schedule.outer.empty()) likely_items = std::max<int64_t>(likely_items, kMostThreads);

    if (schedule.teams.neighbours) {
      choose_along(schedule, rows, likely_items);
    } else {
      choose_across(schedule, rows, likely_items);
    }
    const Expr steps = ceil_div(items, schedule.teams.size);
    schedule.unroll = choose_unroll(schedule, steps);
    const Expr blocks = ceil_div(floor_div(count(kernel_, schedule.outer), outer_lanes), schedule.teams.count());
    schedule.pieces = choose_pieces(blocks, steps, lowering_);
    return schedule;
  }

  RowSchedule serial_rows() {
    return {.outer = accesses_.by_stride(outer_axes(kernel_), accesses_.all()),
            .inner = ordered_inner_axes(kernel_),
            .teams = {.threads = kFewestThreads},
            .unroll = kernel_.kind == Kernel::Kind::Scan ? 4 : 1};
  }

 private:
  int decide(std::string_view name, int64_t preferred, std::vector<int64_t> options) {
    return static_cast<int>(lowering_.decider().decide(name, preferred, std::move(options)));
  }

  bool is_large(const Accesses::Access& access) const { return 4 * accesses_.points(access.axes) > most_; }

  /// How many elements are accessed in order along the axis.
  int64_t weight(int axis) const {
    int64_t sum = 0;
    for (const Accesses::Access& access : accesses_.all())
      sum += accesses_.is_contiguous(access, axis) ? accesses_.points(access.axes) : 0;
    return sum;
  }

  /// How many the loads of one vector fill.
  int registers(ir::AxisSet axes, int lanes) const {
    int bytes = 0;
    for (size_t i = kernel_.stores.size(); i < bytes_.size(); ++i)
      bytes += (accesses_.all()[i].axes & axes) != 0 ? std::max(bytes_[i], 4) * lanes : 0;
    return std::max(bytes / 4, lanes);
  }

  int choose_lanes(int axis) {
    int most = kMostLanes;
    while (!divide_exactly(kernel_.axes[axis].extent, most)) most /= 2;
    int preferred = 1;
    int widest = 1;
    for (size_t i = 0; i < bytes_.size(); ++i) {
      const Accesses::Access& access = accesses_.all()[i];
      if (!accesses_.is_contiguous(access, axis) || !is_large(access)) continue;
      int lanes = std::min(most, kWidestAccess / bytes_[i]);
      while (!divide_exactly(access.index - kernel_.variable(axis), lanes)) lanes /= 2;
      preferred = std::max(preferred, lanes);
      widest = std::max(widest, bytes_[i]);
    }
    return decide("lanes", std::min(preferred, 2 * kWidestAccess / widest), powers_of_two(1, most));
  }

  int read_axis(const AxisList& axes) const {
    if (accesses_.extent(axes.back()) < kShortestTransposed) return -1;
    for (const int axis : std::span(axes).first(axes.size() - 1)) {
      const auto is_read_along = [&](const Accesses::Access& access) {
        return is_large(access) && accesses_.is_contiguous(access, axis) &&
               (access.axes & ir::axis_bit(axes.back())) != 0;
      };
      if (accesses_.extent(axis) >= kShortestTransposed && std::ranges::any_of(accesses_.all(), is_read_along))
        return axis;
    }
    return -1;
  }

  int most_resident(int lanes, int threads) const {
    const int budget = kResidentRegisters * (threads == kMostThreads ? 2 : threads > kUsualThreads ? 3 : 4) / 4;
    return std::max(budget / registers(inner_axes(kernel_), lanes), 1);
  }

  void choose_along(RowSchedule& schedule, int64_t rows, int64_t items) {
    const int64_t affordable = kLoadedRegisters / registers(inner_axes(kernel_), schedule.lanes);
    const int64_t each = std::max<int64_t>(std::min({rows * items / busy_threads_, affordable, int64_t{4}}), 1);
    const bool wants_all = revisits_rows(kernel_) || rows < lowering_.target().multiprocessors;
    const int largest = wants_all ? kMostThreads : kUsualThreads;
    // A team that is narrower than a sector would read each one several times.
    const int smallest = power_of_two(items / 2, 1, schedule.lanes > 1 ? 4 : 16);
    schedule.teams.size = decide("team", power_of_two(divide_up(items, each), smallest, largest),
                                 powers_of_two(1, power_of_two(items, 1, kMostThreads)));
    schedule.teams.threads = std::max(schedule.teams.size, kFewestThreads);
  }

  void choose_across(RowSchedule& schedule, int64_t rows, int64_t items) {
    constexpr int64_t kShortRow = 16;
    const int narrowest = power_of_two(rows, 1, schedule.lanes > 2 ? 8 : 32);
    const bool is_starved = divide_up(rows, narrowest) < lowering_.target().multiprocessors && items > kUsualThreads;
    // In a larger block, a thread has too few registers for many values of each of its columns.
    const bool may_double = registers(outer_axes(kernel_), schedule.lanes) < kResidentRegisters;
    const int threads =
        decide("threads", is_starved && may_double ? 2 * kUsualThreads : kUsualThreads, {128, 256, 512});
    const int64_t wanted = items <= kShortRow ? 1 : std::min(busy_threads_ / rows, items / 2);
    const int size = power_of_two(wanted, 1, threads / narrowest);
    schedule.teams.size = decide("team", size, powers_of_two(1, power_of_two(items, 1, threads)));
    schedule.teams.threads = schedule.teams.size == 1 && rows < busy_threads_ ? kFewestThreads : threads;
  }

  int choose_unroll(const RowSchedule& schedule, const Expr& steps) {
    constexpr int kMostUnrolled = 16;
    const int resident = std::min(most_resident(schedule.lanes, schedule.teams.threads), kMostUnrolled);
    const int64_t last = accesses_.extent(schedule.inner.back());
    int64_t unroll = power_of_two(kLoadedRegisters / 2 / registers(inner_axes(kernel_), schedule.lanes), 1, 8);
    // A window's row, so that no index needs a division.
    if (schedule.teams.size == 1 && !schedule.teams.neighbours && schedule.inner.size() > 1 && last <= resident)
      unroll = last;
    const bool is_window = schedule.teams.size == 1 && !revisits_rows(kernel_);
    if (steps.is_constant() && steps.constant() <= (is_window ? kMostUnrolled : resident))
      unroll = std::max<int64_t>(steps.constant(), 1);
    return decide("unroll", unroll, {1, 2, 4});
  }

  const Kernel& kernel_;
  Lowering& lowering_;
  Accesses accesses_;
  int64_t busy_threads_;
  std::vector<int> bytes_;  // of an element of each access
  int64_t most_ = 0;        // elements that any access reaches
};

}  // namespace

int power_of_two(int64_t count, int low, int high) {
  return static_cast<int>(std::bit_ceil<uint64_t>(std::clamp<int64_t>(count, std::min(low, high), high)));
}

MapSchedule choose_map(const Kernel& kernel, ir::AxisSet axes, bool vectors, Lowering& lowering) {
  return Chooser(kernel, lowering).map(axes, vectors);
}

RowSchedule choose_rows(const Kernel& kernel, Lowering& lowering) { return Chooser(kernel, lowering).rows(); }

RowSchedule choose_serial_rows(const Kernel& kernel, Lowering& lowering) {
  return Chooser(kernel, lowering).serial_rows();
}

Expr choose_pieces(const Expr& blocks, const Expr& steps, Lowering& lowering) {
  const int64_t multiprocessors = lowering.target().multiprocessors;
  const bool is_starved = evaluate(blocks, lowering.hints()) < 2 * multiprocessors;
  const bool is_long = evaluate(steps, lowering.hints()) > kLongestUnsplit || (blocks == 1 && !steps.is_constant());
  if (prove_le(steps, 1)) return 1;
  // How many blocks each multiprocessor is to get.
  const int64_t depth = lowering.decider().decide("split", is_starved && is_long ? 4 : 0, {0, 2, 4, 8});
  if (depth == 0) return 1;
  const Expr most = is_long ? floor_div(steps, kShortestPiece) : steps;
  return max(min(floor_div(depth * multiprocessors, max(blocks, 1)), most), 1);
}

}  // namespace hagane::codegen::gpu
