#pragma once

#include "runtime/cuda/driver.h"
#include "runtime/offload.h"

namespace hagane::runtime::cuda {

/// Moves a value to pinned memory on a stream of its own, while `stream` goes on. The transfers both ways start from or
/// end in a copy on the device, so that no program's memory has to outlast them.
std::shared_ptr<Stash> stash_in_pinned_memory(const void* data, int64_t bytes, StreamHandle stream,
                                              const ir::Origin& origin);

}  // namespace hagane::runtime::cuda
