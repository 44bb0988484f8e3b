// Lets AddressSanitizer see into the caches of memory. In other builds these do nothing.
#pragma once

#include <cstddef>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace hagane::runtime {

/// Any access to a block but to its first `usable` bytes is a fault from now on.
inline void poison_beyond([[maybe_unused]] void* block, [[maybe_unused]] size_t usable,
                          [[maybe_unused]] size_t block_bytes) {
#ifdef __SANITIZE_ADDRESS__
  __asan_poison_memory_region(block, block_bytes);
  __asan_unpoison_memory_region(block, usable);
#endif
}

}  // namespace hagane::runtime
