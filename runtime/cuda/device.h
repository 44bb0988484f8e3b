#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "runtime/cuda/driver.h"

namespace hagane::runtime::cuda {

/// With no driver it is 0, and no Error.
int device_count();

/// A GPU with its primary context, which PyTorch and the CUDA runtime use too. It lives as long as the process.
struct Device {
  static constexpr int kMaxCount = 64;

  /// It is an Error if there is no driver, no such device, or one older than sm_80.
  static const Device& at(int index);

  int index;
  std::string name;
  int architecture;  // as in sm_90
  int multiprocessors;
  int64_t max_blocks;        // of a launch
  int64_t max_shared_bytes;  // of a block
  ContextHandle context;
  /// Whether a kernel can be started while the one before it still runs, in a CUDA graph too. It then waits by itself.
  bool starts_kernels_early;
};

/// Makes the device's context the calling thread's while it lives, and then puts back what was there.
class DeviceScope {
 public:
  explicit DeviceScope(const Device& device);
  ~DeviceScope();
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

 private:
  bool pushed_ = false;
};

/// The device whose memory this is. None for the host's.
std::optional<int> device_of(const void* address);

/// For destructors: calls `release` in the device's context if the driver is still there, and lets no Error out. The
/// user may be recording a CUDA graph meanwhile, as long as `release` does not wait for the whole device.
void release_on(const Device& device, const std::function<void()>& release) noexcept;

}  // namespace hagane::runtime::cuda
