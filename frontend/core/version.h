#pragma once

// Recorded values never change, so a derivative could go on using one that the user has since overwritten. PyTorch
// refuses that, as it is usually a mistake, and so do we.

#include <memory>

#include "ir/diagnostics.h"

namespace hagane::detail {

/// What a storage holds between two writes.
struct Version {
  uint64_t overwritten_by = 0;  // the op, once there is one
  ir::Origin overwritten_at;
  bool is_needed = false;  // a derivative has read it
};

/// A Version that an op has saved. An op that works in place may overwrite its own operand.
struct Watch {
  std::shared_ptr<Version> version;
  uint64_t op = 0;

  bool is_stale() const { return version && version->overwritten_by != 0 && version->overwritten_by != op; }
};

}  // namespace hagane::detail
