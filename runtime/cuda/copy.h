#pragma once

#include <cstdint>

#include "runtime/cuda/stream.h"

/// Copies in the order of a stream. Those from and to the host take any memory, and go through pinned buffers.
namespace hagane::runtime::cuda {

/// Returns as soon as `from` has been read.
void copy_to_device(void* to, const void* from, int64_t bytes, const Stream& stream);
/// Waits for the bytes, and throws the Error of a check that has failed on the device.
void copy_to_host(void* to, const void* from, int64_t bytes, const Stream& stream);
void copy_on_device(void* to, const void* from, int64_t bytes, const Stream& stream);
/// It comes after the earlier work of both streams, and before their later work.
void copy_between(void* to, const Stream& to_stream, const void* from, const Stream& from_stream, int64_t bytes);
void fill_with_zeros(void* address, int64_t bytes, const Stream& stream);

}  // namespace hagane::runtime::cuda
