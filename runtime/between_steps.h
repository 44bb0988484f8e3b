#pragma once

#include <atomic>

namespace hagane::runtime {

/// While it is set, the caller of a Program calls it after each step. Messages between processes move only when they
/// are looked after.
inline std::atomic<void (*)() noexcept> chore_between_steps = nullptr;

inline void between_steps() {
  if (const auto chore = chore_between_steps.load(std::memory_order_relaxed)) [[unlikely]]
    chore();
}

}  // namespace hagane::runtime
