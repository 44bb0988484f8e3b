#pragma once

#include <array>
#include <atomic>
#include <mutex>

#include "runtime/cuda/device.h"

namespace hagane::runtime::cuda {

/// The one T of a device, which is made from `arguments` on first use. It is never destroyed, since tensors with
/// static lifetime outlive `main`.
template <class T, class... Arguments>
T& per_device(int index, const Arguments&... arguments) {
  static std::array<std::atomic<T*>, Device::kMaxCount> made;
  if (T* const found = made[index].load(std::memory_order_acquire)) return *found;

  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  if (made[index] == nullptr) made[index] = new T(arguments...);
  return *made[index];
}

template <class T>
T& per_device(const Device& device) {
  return per_device<T>(device.index, device);
}

}  // namespace hagane::runtime::cuda
