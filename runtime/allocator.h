#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "ir/diagnostics.h"

namespace hagane::runtime {

/// A cache line, and the widest vector.
inline constexpr int64_t kAlignment = 64;

constexpr int64_t align_up(int64_t bytes) { return (bytes + kAlignment - 1) / kAlignment * kAlignment; }

/// Owns uninitialised, aligned memory. Freed memory goes to a process-wide cache, since a model asks for the same
/// sizes at every call, and fresh pages from the system cost more to touch than most kernels take to fill them.
class Allocation {
 public:
  Allocation() = default;
  /// Even zero bytes get an address of their own. Throws an Error that names `origin` if memory has run out.
  explicit Allocation(int64_t bytes, const ir::Origin& origin = {});
  ~Allocation();

  /// For memory that is given back at once, as a call's is. It may be a cached block of any greater size, so programs
  /// that run one after the other share the memory of the largest.
  static Allocation borrow(int64_t bytes);

  Allocation(Allocation&& other) noexcept : data_(std::exchange(other.data_, nullptr)), bytes_(other.bytes_) {}
  Allocation& operator=(Allocation&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(bytes_, other.bytes_);
    return *this;
  }

  std::byte* data() const { return data_; }

 private:
  std::byte* data_ = nullptr;
  int64_t bytes_ = 0;
};

/// Past this, the sizes that have gone unused for longest return to the system.
inline constexpr int64_t kMaxCachedBytes = int64_t{1} << 30;

int64_t cached_bytes();
/// Gives them back to the system, for when their sizes will not be asked for again.
void release_cached_memory();

/// Allocations leave this much to code that cannot unwind from a failure, as destructors and LLVM cannot.
inline constexpr int64_t kSpareBytes = int64_t{64} << 20;

/// Goes before such code. Throws an Error unless the system would still give half of that.
void require_spare_memory();

}  // namespace hagane::runtime
