#pragma once

#include <hagane/device.h>

#include <functional>
#include <memory>
#include <optional>

#include "runtime/allocator.h"
#include "runtime/cuda/allocator.h"

namespace hagane::detail {

/// All of the frontend's work on a GPU is queued on its default stream, as that of the user's own CUDA code is.
runtime::cuda::Stream stream_of(Device device);

/// The bytes of a storage or of a computed value: ours, or borrowed from the user.
class Memory {
 public:
  Memory(Device device, int64_t bytes, const ir::Origin& origin = {})
      : device_(device),
        on_cpu_(device.is_cpu() ? runtime::Allocation(bytes, origin) : runtime::Allocation()),
        data_(device.is_cpu() ? on_cpu_.data() : on_gpu_.emplace(stream_of(device), bytes, origin).data()) {}
  Memory(Device device, void* data, std::function<void()> release)
      : device_(device), data_(static_cast<std::byte*>(data)), release_(std::move(release)), exposed_(true) {}
  ~Memory() {
    if (release_) give_back();
  }
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;

  Device device() const { return device_; }
  std::byte* data() const { return data_; }

  /// Whether the user has the address, and so may read or write at any time between ops.
  bool exposed() const { return exposed_; }
  void expose() { exposed_ = true; }

 private:
  void give_back() const;

  Device device_;
  runtime::Allocation on_cpu_;
  std::optional<runtime::cuda::Allocation> on_gpu_;
  std::byte* data_;
  std::function<void()> release_;
  bool exposed_ = false;
};

/// Between any two devices, in the order of their work. One from a GPU to the CPU waits, and throws the Error of a
/// check that has failed there.
void copy_bytes(Device to_device, void* to, Device from_device, const void* from, int64_t bytes);

/// New memory on `device` with those bytes.
std::shared_ptr<Memory> copy_of(Device from_device, const void* from, int64_t bytes, Device device,
                                const ir::Origin& origin);

}  // namespace hagane::detail

HAGANE_FORMAT_AS_STRING(hagane::Device);
