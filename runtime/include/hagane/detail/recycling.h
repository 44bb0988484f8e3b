#pragma once

// Where the small objects of a compiled call come from, so that a steady stream of calls leaves the heap alone.

#include <cstddef>

namespace hagane::detail {

/// Each thread keeps a bounded number of the blocks that it gives back. Any thread may give back any block.
void* take_block(size_t bytes);
void give_back_block(void* block, size_t bytes) noexcept;

/// A standard allocator over those.
template <class T>
struct Recycling {
  using value_type = T;

  Recycling() = default;
  template <class Other>
  Recycling(const Recycling<Other>& /*other*/) {}

  T* allocate(size_t count) { return static_cast<T*>(take_block(count * sizeof(T))); }
  void deallocate(T* items, size_t count) noexcept { give_back_block(items, count * sizeof(T)); }

  bool operator==(const Recycling&) const = default;
};

}  // namespace hagane::detail
