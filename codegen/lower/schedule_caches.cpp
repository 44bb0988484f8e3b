// Cuts a contraction into passes and tasks that fit the caches.
//
// As a rule a block of columns stays in L2 while the strips of rows go by. If neither side is packed, as with frozen
// weights, the rows stay instead and the columns *stream*: each panel is asked for while the one before is multiplied.

#include <algorithm>

#include "codegen/lower/tile_draft.h"

namespace hagane::codegen {
namespace {

using Packing = Side::Packing;

constexpr int64_t kSymbolicBlockRows = 256;
constexpr int64_t kFewestStreamingRows = 96;  // whose products take as long as a panel's way from memory
constexpr int64_t kFewPanels = 4;

/// The size of each of `count` nearly equal blocks of whole units.
int64_t block_size(int64_t extent, int64_t count, int64_t unit) {
  return divide_up(divide_up(extent, unit), count) * unit;
}

/// The size of nearly equal blocks of whole units that are about `most` long at most.
int64_t even_block(int64_t extent, int64_t most, int64_t unit) {
  return std::min(extent, block_size(extent, divide_up(extent, std::max(most, unit)), unit));
}

class CacheChooser {
 public:
  explicit CacheChooser(TileDraft& draft)
      : draft_(draft),
        schedule_(draft.schedule),
        rows_(schedule_.rows),
        columns_(schedule_.columns),
        l2_bytes_(draft.target.l2_bytes),
        threads_(draft.kernel.serial ? 1 : draft.target.threads),
        batch_(draft.points(schedule_.batch)),
        height_(draft.points(rows_.axes)),
        width_(draft.points(columns_.axes)),
        depth_(draft.all_steps()) {}

  void choose() {
    choose_prefetch();
    choose_passes();
    choose_blocks();
  }

 private:
  /// How many rows can stay in L2 over the whole depth, so that going over them again costs next to nothing.
  int64_t light_rows() const {
    return rows_.packing == Packing::None && !draft_.kernel.serial ? l2_bytes_ / 2 / (depth_ * draft_.bytes) : 0;
  }

  bool has_light_rows() const { return height_ <= std::min(light_rows(), kMostBlockRows); }

  bool can_stream() const {
    return columns_.packing == Packing::None && draft_.is_static(rows_.axes) && draft_.has_static_depth() &&
           light_rows() >= std::min(height_, kFewestStreamingRows);
  }

  bool streams() const { return schedule_.prefetch && can_stream(); }

  /// With few rows, waiting for the columns would be a good part of the time. Even those that fit in L2 are seldom
  /// there, since a model's other weights have passed through it.
  void choose_prefetch() {
    const int64_t share = can_stream() ? 32 : has_light_rows() ? 8 : 2;
    if (batch_ * width_ * depth_ * draft_.bytes < l2_bytes_ / share || draft_.accesses.feeding(columns_.value).empty())
      return;
    schedule_.prefetch = draft_.decide_flag("prefetch", can_stream() || height_ <= kMostBlockRows);
  }

  /// A strip of rows stays in L1.
  int64_t choose_deepest_pass() const {
    const int64_t usual = draft_.target.l1_bytes / 16 / draft_.bytes;
    if (depth_ <= usual / 2) return usual;
    // Nothing asks ahead for a thread's first pass, which with a few deep panels would be a good part of all.
    const bool starts_cold = streams() && 3 * depth_ > 2 * usual && batch_ * width_ <= kFewPanels * columns_.tile;
    const bool is_tall = draft_.is_static(rows_.axes) && height_ >= kMostBlockRows;
    return draft_.decider.decide("depth_block",
                                 starts_cold ? usual / 6
                                 : is_tall   ? 2 * usual
                                             : usual,
                                 {usual / 2, usual, 2 * usual});
  }

  /// This sets the order of the sums, so the number of threads has no say in it.
  void choose_passes() {
    const int64_t deepest = choose_deepest_pass();
    const int64_t steps = draft_.run_steps();
    const int64_t runs = draft_.points(schedule_.runs);
    const bool interleaved = rows_.packing == Packing::AcrossRuns || columns_.packing == Packing::AcrossRuns;
    const int64_t longest = interleaved ? deepest * 5 / 4 / runs : deepest;
    const int64_t guess = schedule_.runs.empty() ? longest / 2 : std::min(longest, steps);
    schedule_.step_block = draft_.is_static(schedule_.steps)
                               ? even_block(steps, longest, schedule_.lanes)
                               : block_size(std::max<int64_t>(guess, 1), 1, schedule_.lanes);
    const int64_t most_runs = std::max<int64_t>(deepest * 5 / 4 / schedule_.step_block, 1);
    schedule_.run_block = interleaved                        ? runs
                          : draft_.is_static(schedule_.runs) ? even_block(runs, most_runs, 1)
                                                             : most_runs;
  }

  int64_t choose_widest_block() const {
    // Nothing asks ahead for a thread's first block, so that had better be small.
    const bool is_narrow = has_light_rows() && height_ <= kMostBlockRows / 4;
    const int64_t usual = streams() ? 64 : !schedule_.prefetch ? 2 : is_narrow ? 16 : 4;
    const int64_t share = draft_.decider.decide("l2_share", usual, {2, 4, 8, 16});
    const int64_t panel_bytes = schedule_.run_block * schedule_.step_block * columns_.tile * draft_.bytes;
    return std::max<int64_t>(l2_bytes_ / share / panel_bytes, 1) * columns_.tile;
  }

  int64_t usual_block_rows() const {
    if (streams()) return std::clamp(light_rows() * 2 / 3, kMostBlockRows / 4, kMostBlockRows);
    // Columns that are not packed cost nothing to use again, and short tasks even out among the threads.
    if (columns_.packing == Packing::None) return schedule_.prefetch ? kMostBlockRows : kMostBlockRows / 4;
    // In one pass no sums wait in scratch, so nothing speaks against more rows for the same packing.
    return draft_.has_one_pass() ? 2 * kMostBlockRows : kMostBlockRows;
  }

  /// The largest blocks that fit are cut further, until the threads have about as much to do.
  void choose_blocks() {
    const int64_t widest = choose_widest_block();
    const int64_t highest = draft_.decider.decide(
        "block_rows", usual_block_rows(), {kMostBlockRows / 4, kMostBlockRows / 2, kMostBlockRows, 2 * kMostBlockRows});
    const int64_t m = draft_.is_static(rows_.axes) ? height_ : kSymbolicBlockRows;
    const int64_t n = draft_.is_static(columns_.axes) ? width_ : std::min(widest, kSymbolicBlockRows);
    int64_t row_blocks = divide_up(m, highest);
    // A thread with rows of its own finds them where it wrote them.
    if (streams() && batch_ == 1 && m >= threads_ * kFewestStreamingRows)
      row_blocks = divide_up(row_blocks, threads_) * threads_;
    int64_t column_blocks = divide_up(n, widest);
    const int64_t strips = divide_up(m, rows_.tile);
    const int64_t panels = divide_up(n, columns_.tile);
    const auto can_cut_rows = [&] { return draft_.is_static(rows_.axes) && row_blocks < strips; };
    const auto is_unbalanced = [&] {
      rows_.block = block_size(m, row_blocks, rows_.tile);
      columns_.block = block_size(n, column_blocks, columns_.tile);
      const int64_t tasks = batch_ * divide_up(m, rows_.block) * divide_up(n, columns_.block);
      const int64_t busiest =
          divide_up(tasks, threads_) * (rows_.block / rows_.tile) * (columns_.block / columns_.tile);
      return busiest * threads_ * 20 > batch_ * strips * panels * 21 && tasks < 8 * threads_ &&
             batch_ * m * n * depth_ / tasks >= 2 * kSmallestTask && threads_ > 1;
    };
    // Cutting the rows means packing the columns once more, and cutting the columns means reading the rows once more.
    // In place, that is much the cheaper.
    const int64_t aspect = columns_.packing != Packing::None && rows_.packing == Packing::None ? 4 : 1;
    while (is_unbalanced() && (can_cut_rows() || column_blocks < panels)) {
      const bool cut_rows = can_cut_rows() && (column_blocks >= panels || m / row_blocks > aspect * n / column_blocks);
      ++(cut_rows ? row_blocks : column_blocks);
    }
  }

  const TileDraft& draft_;
  TileSchedule& schedule_;
  Side& rows_;
  Side& columns_;
  int64_t l2_bytes_;
  int threads_;
  int64_t batch_;
  int64_t height_;
  int64_t width_;
  int64_t depth_;  // in steps
};

}  // namespace

void choose_cache_blocks(TileDraft& draft) { CacheChooser(draft).choose(); }

}  // namespace hagane::codegen
