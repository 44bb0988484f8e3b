// NVIDIA's GPUs. Work for a tensor on one is queued on that device's default stream.
#pragma once

#include <hagane/tensor.h>

namespace hagane::cuda {

/// Whether there is a GPU that Hagane supports, with a driver and NVRTC. If not, asking for one says what is missing.
bool is_available();
int device_count();

/// Runs every op that this thread has recorded, waits for the device, and throws if a kernel has failed a check.
void synchronize(Device device = Device::Type::CUDA, Location where = Location::current());

/// Gives the memory that no tensor uses back to the driver.
void empty_cache(Device device = Device::Type::CUDA, Location where = Location::current());

/// Whether float32 matmuls and convolutions may round their factors to TF32, for the tensor cores. By default they may
/// not. Compiled functions follow a change.
bool allow_tf32();
void set_allow_tf32(bool allowed, Location where = Location::current());

}  // namespace hagane::cuda
