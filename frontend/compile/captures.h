#pragma once

// A trace remembers the tensors that it captured, not the variables that held them. So each handle that it reads from
// outside is watched, and reassigning, moving or destroying one makes the trace stale. Handles made during the trace,
// such as parameters passed by value, carry its id instead and are not watched by it.

#include "frontend/core/access.h"
#include "frontend/core/context.h"

namespace hagane::detail {

inline constexpr uint32_t kWatched = UINT32_MAX;

using StaleFlag = std::shared_ptr<std::atomic<bool>>;

/// Sets `flag` when the handle next changes.
void watch(const Tensor& handle, const StaleFlag& flag);
void invalidate_watchers(const Tensor& handle);

uint32_t current_trace_id();
void note_read_in_trace(const Tensor& handle);

inline uint32_t mark_for_new_handle() { return context().trace != nullptr ? current_trace_id() : 0; }

inline void note_read(const Tensor& handle) {
  if (context().trace != nullptr) note_read_in_trace(handle);
}

inline void note_change(const Tensor& handle) {
  if (Access::mark(handle).load(std::memory_order_relaxed) == kWatched) invalidate_watchers(handle);
}

}  // namespace hagane::detail
