#include "passes/memory/arena.h"

#include <algorithm>

namespace hagane::passes {
namespace {

constexpr int64_t kAlignment = 64;
constexpr size_t kSlotsSearched = 64;

ir::Expr aligned(const ir::Expr& bytes) { return ceil_div(bytes, kAlignment) * kAlignment; }

}  // namespace

Arena::Range Arena::allocate(const ir::Expr& bytes) {
  return bytes.is_constant() ? allocate_constant(aligned(bytes).constant()) : allocate_symbolic(bytes);
}

Arena::Range Arena::allocate_constant(int64_t bytes) {
  if (bytes == 0) return {};
  Range range = {.start = end_};
  if (const auto fit = gaps_by_size_.lower_bound({bytes, 0}); fit != gaps_by_size_.end()) {
    range = take_gap(gaps_.find(fit->second));
  } else if (!gaps_.empty() && gaps_.rbegin()->first + gaps_.rbegin()->second.bytes == end_) {
    range = take_gap(std::prev(gaps_.end()));
  }
  if (range.bytes > bytes)
    add_gap({.start = range.start + bytes, .bytes = range.bytes - bytes, .last_use = range.last_use});
  range.bytes = bytes;
  end_ = std::max(end_, (ir::Expr(range.start) + bytes).constant());
  return range;
}

Arena::Range Arena::allocate_symbolic(const ir::Expr& bytes) {
  const auto newest = free_slots_.rbegin();
  const auto oldest = newest + static_cast<int>(std::min(free_slots_.size(), kSlotsSearched));
  auto found = std::find_if(newest, oldest, [&](const Range& free) { return slot_bytes_[free.slot] == bytes; });
  if (found == oldest)
    found = std::find_if(newest, oldest, [&](const Range& free) { return prove_le(bytes, slot_bytes_[free.slot]); });
  if (found == oldest) {
    slot_bytes_.push_back(bytes);
    return {.slot = static_cast<int>(slot_bytes_.size()) - 1};
  }
  const Range range = *found;
  free_slots_.erase(std::next(found).base());
  return range;
}

void Arena::release(const Range& range, int last_use) {
  Range gap = range;
  gap.last_use = last_use;
  if (gap.slot >= 0) free_slots_.push_back(gap);
  if (gap.bytes == 0) return;

  const auto absorb = [&](const Range& neighbour) {
    gap.start = std::min(gap.start, neighbour.start);
    gap.bytes += neighbour.bytes;
    gap.last_use = std::max(gap.last_use, neighbour.last_use);
  };
  if (const auto next = gaps_.find(gap.start + gap.bytes); next != gaps_.end()) absorb(take_gap(next));
  if (const auto next = gaps_.lower_bound(gap.start); next != gaps_.begin()) {
    const auto previous = std::prev(next);
    if (previous->first + previous->second.bytes == gap.start) absorb(take_gap(previous));
  }
  add_gap(gap);
}

Arena::Range Arena::take_gap(std::map<int64_t, Range>::iterator gap) {
  gaps_by_size_.erase({gap->second.bytes, gap->first});
  return gaps_.extract(gap).mapped();
}

void Arena::add_gap(const Range& gap) {
  gaps_.emplace(gap.start, gap);
  gaps_by_size_.emplace(gap.bytes, gap.start);
}

std::vector<ir::Expr> Arena::slot_offsets(int64_t start) const {
  std::vector<ir::Expr> offsets = {start};
  for (const ir::Expr& bytes : slot_bytes_) offsets.push_back(offsets.back() + aligned(bytes));
  return offsets;
}

}  // namespace hagane::passes
