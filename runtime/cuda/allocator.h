#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "ir/diagnostics.h"
#include "runtime/cuda/stream.h"

namespace hagane::runtime::cuda {

/// Owns uninitialised memory on a device, aligned to 256 bytes, for the work of one stream. It may go while that work
/// is still queued: the memory goes to a cache that serves only the same stream, whose later work comes after.
class Allocation {
 public:
  Allocation() = default;
  /// Even zero bytes get an address of their own. If memory has run out even with the cache emptied, the Error names
  /// `origin`.
  Allocation(const Stream& stream, int64_t bytes, const ir::Origin& origin = {});
  ~Allocation();

  Allocation(Allocation&& other) noexcept { *this = std::move(other); }
  Allocation& operator=(Allocation&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(bytes_, other.bytes_);
    std::swap(stream_, other.stream_);
    std::swap(device_, other.device_);
    return *this;
  }

  std::byte* data() const { return data_; }

 private:
  std::byte* data_ = nullptr;
  int64_t bytes_ = 0;
  StreamHandle stream_ = nullptr;
  int device_ = 0;
};

/// Sizes round up to one of eight steps between powers of two, so that a tensor that grows a little at each call
/// still finds its block.
int64_t block_bytes(int64_t bytes);

int64_t cached_bytes(const Device& device);
/// Waits for the device, and gives what is cached back to the driver.
void empty_cache(const Device& device);

/// Calls a function of the driver that takes memory on the device, all the rest of which the cache may be holding.
template <class Function, class... Arguments>
void call_with_room(const Device& device, const Function& function, Arguments... arguments) {
  Result result = function.unchecked(arguments...);
  if (result == kOutOfMemory) {
    empty_cache(device);
    result = function.unchecked(arguments...);
  }
  if (result != kSuccess) report_driver_error(function.name, result);
}

}  // namespace hagane::runtime::cuda
