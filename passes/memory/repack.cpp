#include "passes/memory/repack.h"

#include <algorithm>
#include <tuple>
#include <vector>

namespace hagane::passes {
namespace {

constexpr int64_t kToleratedWaste = 4 << 20;
constexpr int64_t kToleratedPart = 32;
/// The work is quadratic.
constexpr size_t kMostRanges = 8192;

struct Placed {
  int64_t start;
  int64_t end;
  Tenancy tenancy;
};

/// Each at the lowest address that is free for all its time. The result is in the order of the addresses.
std::vector<Placed> largest_first(std::span<Tenancy> tenancies) {
  std::ranges::sort(tenancies, {},
                    [](const Tenancy& it) { return std::tuple(-it.range->bytes, it.first, it.range->start); });
  std::vector<Placed> placed;
  for (const Tenancy& next : tenancies) {
    int64_t start = 0;
    for (const Placed& other : placed) {
      if (other.start >= start + next.range->bytes) break;
      if (other.tenancy.first <= next.last && next.first <= other.tenancy.last) start = std::max(start, other.end);
    }
    placed.insert(std::ranges::upper_bound(placed, start, {}, &Placed::start),
                  {start, start + next.range->bytes, next});
  }
  return placed;
}

int previous_use(const Placed& range, std::span<const Placed> all) {
  int last = -1;
  for (const Placed& other : all) {
    if (other.start >= range.end) break;
    if (other.end > range.start && other.tenancy.last < range.tenancy.first) last = std::max(last, other.tenancy.last);
  }
  return last;
}

}  // namespace

int64_t repack(std::span<Tenancy> tenancies, int64_t most_in_use) {
  int64_t end = 0;
  for (const Tenancy& tenancy : tenancies) end = std::max(end, tenancy.range->start + tenancy.range->bytes);
  if (end - most_in_use <= std::max(kToleratedWaste, most_in_use / kToleratedPart) || tenancies.size() > kMostRanges)
    return end;

  const std::vector<Placed> placed = largest_first(tenancies);
  const int64_t new_end = std::ranges::max(placed, {}, &Placed::end).end;
  if (new_end >= end) return end;
  for (const Placed& range : placed) {
    range.tenancy.range->start = range.start;
    range.tenancy.range->last_use = previous_use(range, placed);
  }
  return new_end;
}

}  // namespace hagane::passes
