#pragma once

#include <mutex>

#include "runtime/cuda/per_device.h"

namespace hagane::runtime::cuda {

/// Held while a stream of the device records a graph. To wait for the whole context meanwhile, from whichever thread,
/// would fail and spoil the graph.
inline std::mutex& capture_mutex(const Device& device) {
  struct Captures {
    std::mutex mutex;
  };
  return per_device<Captures>(device.index).mutex;
}

/// Waits for all the streams of a device, whose context is current.
inline void wait_between_captures(const Device& device) {
  const std::scoped_lock lock(capture_mutex(device));
  driver().context_synchronize();
}

}  // namespace hagane::runtime::cuda
