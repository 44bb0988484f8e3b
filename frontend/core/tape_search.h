#pragma once

#include <functional>
#include <unordered_map>

#include "frontend/core/tape.h"

namespace hagane::detail {

/// Looks for a kind of node on a tape that does not change. From however many edges, it looks at each node once.
class TapeSearch {
 public:
  explicit TapeSearch(std::function<bool(TapeNode&)> is_wanted) : is_wanted_(std::move(is_wanted)) {}

  /// One such node that a gradient at `edge` would reach, or null.
  TapeNode* from(const Edge& edge);

 private:
  std::function<bool(TapeNode&)> is_wanted_;
  std::unordered_map<const TapeNode*, TapeNode*> found_;
};

}  // namespace hagane::detail
