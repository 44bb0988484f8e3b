#pragma once

#include <map>
#include <set>
#include <vector>

#include "ir/expr.h"

namespace hagane::passes {

/// Hands out ranges of one block of memory at compile time, as an allocator would at run time. Constant sizes are
/// packed by best fit. Symbolic ones follow them in slots, each reused by whatever provably fits.
class Arena {
 public:
  struct Range {
    int64_t start = 0;
    int64_t bytes = 0;
    int slot = -1;
    int last_use = -1;  // the last launch that touched this memory before
  };

  Range allocate(const ir::Expr& bytes);
  void release(const Range& range, int last_use);

  /// The offset of each slot and, last, the size of the whole, if the constant sizes end at `start`.
  std::vector<ir::Expr> slot_offsets(int64_t start) const;

 private:
  Range allocate_constant(int64_t bytes);
  Range allocate_symbolic(const ir::Expr& bytes);
  Range take_gap(std::map<int64_t, Range>::iterator gap);
  void add_gap(const Range& gap);

  int64_t end_ = 0;
  std::map<int64_t, Range> gaps_;                       // by start
  std::set<std::pair<int64_t, int64_t>> gaps_by_size_;  // bytes and start
  std::vector<ir::Expr> slot_bytes_;
  std::vector<Range> free_slots_;
};

}  // namespace hagane::passes
