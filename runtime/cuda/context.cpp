#include "runtime/cuda/context.h"

#include <mutex>
#include <optional>
#include <vector>

#include "runtime/cuda/per_device.h"
#include "runtime/cuda/stream.h"

namespace hagane::runtime::cuda {
namespace {

struct Recorder {
  std::mutex mutex;
  std::optional<OwnedStream> stream;  // the default one cannot record
};

struct DroppedModules {
  std::mutex mutex;
  std::vector<ModuleHandle> handles;
};

std::vector<ModuleHandle> take_dropped_modules(const Device& device) {
  auto& dropped = per_device<DroppedModules>(device.index);
  const std::scoped_lock lock(dropped.mutex);
  return std::exchange(dropped.handles, {});
}

}  // namespace

GraphHandle record_graph(const Device& device, const std::function<void(StreamHandle)>& enqueue) {
  auto& recorder = per_device<Recorder>(device.index);
  const std::scoped_lock lock(recorder.mutex);
  if (!recorder.stream) recorder.stream.emplace(device);
  StreamHandle stream = recorder.stream->get().handle;
  GraphHandle graph = nullptr;
  driver().capture_begin(stream, kCaptureModeThreadLocal);
  try {
    enqueue(stream);
  } catch (...) {
    if (driver().capture_end.unchecked(stream, &graph) == kSuccess) driver().graph_destroy.unchecked(graph);
    throw;
  }
  driver().capture_end(stream, &graph);
  return graph;
}

void wait_for_context(const Device& device) {
  const std::scoped_lock lock(per_device<Recorder>(device.index).mutex);
  const std::vector<ModuleHandle> modules = take_dropped_modules(device);
  driver().context_synchronize();
  for (ModuleHandle module : modules) driver().module_unload(module);
}

void drop_module(const Device& device, ModuleHandle module) {
  auto& dropped = per_device<DroppedModules>(device.index);
  const std::scoped_lock lock(dropped.mutex);
  dropped.handles.push_back(module);
}

bool has_dropped_modules(const Device& device) {
  auto& dropped = per_device<DroppedModules>(device.index);
  const std::scoped_lock lock(dropped.mutex);
  return !dropped.handles.empty();
}

}  // namespace hagane::runtime::cuda
