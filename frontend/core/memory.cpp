#include "frontend/core/memory.h"

#include <cstring>

#include "runtime/cuda/copy.h"

namespace hagane::detail {

namespace gpu = runtime::cuda;

gpu::Stream stream_of(Device device) { return {gpu::Device::at(device.index)}; }

void Memory::give_back() const {
  if (device_.is_cuda() && gpu::driver_is_alive()) {
    // Kernels that use the memory may still be queued.
    gpu::release_on(stream_of(device_).device, [] { gpu::driver().stream_synchronize(nullptr); });
  }
  release_();
}

void copy_bytes(Device to_device, void* to, Device from_device, const void* from, int64_t bytes) {
  if (to_device.is_cpu() && from_device.is_cpu()) {
    if (bytes > 0) std::memcpy(to, from, bytes);
  } else if (to_device.is_cpu()) {
    gpu::copy_to_host(to, from, bytes, stream_of(from_device));
  } else if (from_device.is_cpu()) {
    gpu::copy_to_device(to, from, bytes, stream_of(to_device));
  } else if (to_device == from_device) {
    gpu::copy_on_device(to, from, bytes, stream_of(to_device));
  } else {
    gpu::copy_between(to, stream_of(to_device), from, stream_of(from_device), bytes);
  }
}

std::shared_ptr<Memory> copy_of(Device from_device, const void* from, int64_t bytes, Device device,
                                const ir::Origin& origin) {
  auto memory = std::make_shared<Memory>(device, bytes, origin);
  copy_bytes(device, memory->data(), from_device, from, bytes);
  return memory;
}

}  // namespace hagane::detail
