#pragma once

#include <functional>

#include "runtime/cuda/device.h"

/// What concerns all the streams of a device. To wait for them while one records a graph, from whichever thread, would
/// fail and spoil the graph, so the two take turns here. The device's context must be current.
namespace hagane::runtime::cuda {

/// The graph of what `enqueue` puts on the stream that it is given. The caller destroys it.
GraphHandle record_graph(const Device& device, const std::function<void(StreamHandle)>& enqueue);

/// Waits for all the streams, and then unloads the modules that had been dropped.
void wait_for_context(const Device& device);

/// A destructor cannot unload a module: its kernels may still be queued, and the user may be recording a graph. This
/// needs no context.
void drop_module(const Device& device, ModuleHandle module);
bool has_dropped_modules(const Device& device);

}  // namespace hagane::runtime::cuda
