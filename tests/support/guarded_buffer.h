#pragma once

#include <cstddef>
#include <span>

namespace hagane::testing {

/// A copy of some bytes that touches an inaccessible page at one end, so that even a stray read crashes, and has
/// canaries at the other.
class GuardedBuffer {
 public:
  enum class Guard { Start, End };

  GuardedBuffer(std::span<const std::byte> content, Guard guard);
  GuardedBuffer(const GuardedBuffer&) = delete;
  GuardedBuffer& operator=(const GuardedBuffer&) = delete;
  ~GuardedBuffer();

  std::span<std::byte> bytes() const { return bytes_; }
  bool canaries_alive() const;

 private:
  std::span<std::byte> mapping_;
  std::span<std::byte> canaries_;
  std::span<std::byte> bytes_;
};

}  // namespace hagane::testing
