// The driver's calls for modules, launches, streams, events and graphs.
// NOLINTBEGIN(readability-identifier-naming): the names are NVIDIA's
#include <algorithm>
#include <chrono>
#include <cstring>

#include "tests/cuda/stand_in/grid.h"
#include "tests/cuda/stand_in/machine.h"

namespace stand_in {
namespace {

using Clock = std::chrono::steady_clock;

struct LoadedModule {
  LoadedModule(const char* image, Device& device) : module(image, device.architecture), device(device) {}

  Module module;
  Device& device;
  std::vector<void*> functions;  // their handles
};

struct Function {
  std::weak_ptr<LoadedModule> module;
  Kernel& kernel;
};

/// Where an event was last recorded.
struct Mark {
  std::shared_ptr<Stream> stream;
  int64_t position;
  std::shared_ptr<Clock::time_point> time = std::make_shared<Clock::time_point>();

  bool is_reached() const { return stream->started >= position; }
  void reach() const { stream->run_until(position); }
};

struct Event {
  Device& device;
  bool is_timed;
  std::optional<Mark> mark = {};
};

struct Graph {
  std::vector<Work> work;
};

template <class Object>
Handles<Object>& handles() {
  static auto& all = *new Handles<Object>;
  return all;
}

Handles<Graph>& instances() {
  static auto& all = *new Handles<Graph>;
  return all;
}

std::shared_ptr<LoadedModule> module_of(const Function& function) {
  require(!function.module.expired(), Status::InvalidHandle, "the function's module has been unloaded");
  return function.module.lock();
}

/// A kernel may touch the allocations that its parameters point into, and pinned memory.
void bind_memory(Launch& launch, const Memory& memory, const Device& device) {
  for (uint64_t& parameter : launch.parameters) {
    const Memory::Allocation* const allocation = Memory::is_on_a_device(parameter) ? memory.find(parameter) : nullptr;
    if (allocation == nullptr || allocation->device != device.index) continue;
    launch.buffers.push_back(allocation->bytes);
    parameter = reinterpret_cast<uint64_t>(Memory::on_host(parameter));
  }
  std::ranges::copy(memory.pinned(), std::back_inserter(launch.buffers));
}

void check_limits(const Launch& launch) {
  constexpr int kMaxParameterBytes = 32764;
  const Kernel& kernel = launch.kernel;
  if (launch.blocks < 1 || launch.blocks > INT32_MAX) fail(Status::InvalidValue, "a grid of {} blocks", launch.blocks);
  if (launch.threads < 1 || launch.threads > std::min(kernel.max_threads, kMaxThreads))
    fail(Status::InvalidValue, "{} threads for a kernel of at most {}", launch.threads, kernel.max_threads);
  if (launch.shared_bytes < 0 || launch.shared_bytes > kernel.max_shared_bytes)
    fail(Status::InvalidValue, "{} bytes of shared memory for a kernel that has opted in to {}", launch.shared_bytes,
         kernel.max_shared_bytes);
  require((kernel.first_words + kernel.parameters - 1) * 8 <= kMaxParameterBytes, Status::InvalidValue,
          "the parameters take too many bytes");
}

}  // namespace

/// Not the driver's: from now on only the last so many blocks of each launch run.
STAND_IN_EXPORT void stand_in_limit_blocks(int64_t blocks) {
  const std::scoped_lock lock(machine().mutex);
  machine().most_blocks = blocks;
}

STAND_IN_EXPORT int cuModuleLoadData(void** module, const char* image) {
  return call([&](Machine& machine) {
    machine.forbid_capture();
    *module = handles<LoadedModule>().add(std::make_shared<LoadedModule>(image, machine.current_device()));
  });
}

STAND_IN_EXPORT int cuModuleUnload(void* handle) {
  return call([&](Machine& machine) {
    machine.forbid_capture();
    for (void* const function : handles<LoadedModule>().at(handle)->functions) handles<Function>().remove(function);
    handles<LoadedModule>().remove(handle);
  });
}

STAND_IN_EXPORT int cuModuleGetFunction(void** function, void* handle, const char* name) {
  return call([&](Machine& /*machine*/) {
    const std::shared_ptr<LoadedModule>& loaded = handles<LoadedModule>().at(handle);
    const auto kernel = std::ranges::find(loaded->module.kernels, name, &Kernel::name);
    require(kernel != loaded->module.kernels.end(), Status::NotFound, "named symbol not found");
    *function = handles<Function>().add(std::make_shared<Function>(Function{loaded, *kernel}));
    loaded->functions.push_back(*function);
  });
}

STAND_IN_EXPORT int cuFuncSetAttribute(void* handle, int attribute, int value) {
  constexpr int kMaxDynamicSharedBytes = 8;
  return call([&](Machine& /*machine*/) {
    const Function& function = *handles<Function>().at(handle);
    require(attribute == kMaxDynamicSharedBytes, Status::InvalidValue, "unknown attribute");
    require(value >= 0 && value <= module_of(function)->device.max_shared_bytes, Status::InvalidValue,
            "a block cannot have that much shared memory");
    function.kernel.max_shared_bytes = value;
  });
}

struct LaunchConfiguration {
  unsigned blocks_x, blocks_y, blocks_z;
  int threads_x, threads_y, threads_z, shared_bytes;
  void* stream;
  const int* attributes;
  unsigned attribute_count;
};

STAND_IN_EXPORT int cuLaunchKernelEx(const LaunchConfiguration* given, void* handle, void** parameters, void** extra) {
  constexpr int kMayStartEarly = 6;
  return call([&](Machine& machine) {
    require(given->blocks_y == 1 && given->blocks_z == 1 && given->threads_y == 1 && given->threads_z == 1 &&
                extra == nullptr,
            Status::InvalidValue, "the stand-in has only lines of blocks and threads, and no `extra`");
    require(given->attribute_count == 0 || (given->attribute_count == 1 && *given->attributes == kMayStartEarly),
            Status::InvalidValue, "the stand-in does not know an attribute of a launch");
    void* const stream = given->stream;
    const Function function = *handles<Function>().at(handle);
    const Device& device = module_of(function)->device;
    require(&device == &machine.current_device() && &device == &machine.stream(stream)->device, Status::InvalidHandle,
            "the function, the stream and the context are not of one device");
    Launch launch = {function.kernel, given->blocks_x, given->threads_x, given->shared_bytes};
    launch.may_start_early = given->attribute_count == 1;
    require(!launch.may_start_early || device.architecture >= 90, Status::InvalidValue,
            "only sm_90 starts kernels early");
    launch.first_block = std::max<int64_t>(launch.blocks - machine.most_blocks, 0);
    check_limits(launch);
    for (int i = 0; i < function.kernel.parameters; ++i) {
      const auto* const words = static_cast<const uint64_t*>(parameters[i]);
      launch.parameters.insert(launch.parameters.end(), words, words + (i == 0 ? function.kernel.first_words : 1));
    }

    machine.stream(stream)->enqueue([launch, function, &machine] {
      Launch bound = launch;
      bind_memory(bound, machine.memory, module_of(function)->device);
      bound.order = machine.next_order++;
      Grid(bound).run();
    });
  });
}

STAND_IN_EXPORT int cuStreamCreate(void** stream, unsigned flags) {
  constexpr unsigned kNonBlocking = 1;
  return call([&](Machine& machine) {
    require(flags == kNonBlocking, Status::InvalidValue, "the stand-in has only non-blocking streams");
    *stream = machine.streams.add(std::make_shared<Stream>(Stream{machine.current_device()}));
  });
}

STAND_IN_EXPORT int cuStreamDestroy_v2(void* handle) {
  return call([&](Machine& machine) {
    Stream& stream = *machine.streams.at(handle);
    stream.run_until(stream.enqueued());
    machine.streams.remove(handle);
  });
}

STAND_IN_EXPORT int cuStreamSynchronize(void* handle) {
  return call([&](Machine& machine) {
    machine.forbid_capture();
    Stream& stream = *machine.stream(handle);
    stream.run_until(stream.enqueued());
    report_fault(stream.device);
  });
}

STAND_IN_EXPORT int cuStreamWaitEvent(void* stream, void* event, unsigned /*flags*/) {
  return call([&](Machine& machine) {
    if (const std::optional<Mark> mark = handles<Event>().at(event)->mark)
      machine.stream(stream)->enqueue([mark] { mark->reach(); });
  });
}

STAND_IN_EXPORT int cuStreamIsCapturing(void* stream, int* status) {
  return call([&](Machine& machine) {
    const std::optional<Stream::Capture>& capture = machine.stream(stream)->capture;
    *status = !capture ? 0 : capture->is_valid ? 1 : 2;
  });
}

STAND_IN_EXPORT int cuStreamBeginCapture_v2(void* handle, int /*mode*/) {
  return call([&](Machine& machine) {
    Stream& stream = *machine.stream(handle);
    require(&stream == handle, Status::CaptureUnsupported, "the default stream cannot be captured");
    require(!stream.capture, Status::IllegalState, "the stream is capturing already");
    stream.capture = Stream::Capture{};
  });
}

STAND_IN_EXPORT int cuStreamEndCapture(void* stream, void** graph) {
  return call([&](Machine& machine) {
    *graph = nullptr;
    std::optional<Stream::Capture> capture = std::exchange(machine.stream(stream)->capture, std::nullopt);
    require(capture.has_value(), Status::IllegalState, "the stream is not capturing");
    require(capture->is_valid, Status::CaptureInvalidated, "an earlier error has spoilt the capture");
    *graph = handles<Graph>().add(std::make_shared<Graph>(Graph{std::move(capture->work)}));
  });
}

STAND_IN_EXPORT int cuThreadExchangeStreamCaptureMode(int* mode) {
  return call([&](Machine& machine) { std::swap(*mode, machine.caller().capture_mode); });
}

STAND_IN_EXPORT int cuEventCreate(void** event, unsigned flags) {
  constexpr unsigned kDisableTiming = 2;
  return call([&](Machine& machine) {
    const Event made = {machine.current_device(), (flags & kDisableTiming) == 0};
    *event = handles<Event>().add(std::make_shared<Event>(made));
  });
}

STAND_IN_EXPORT int cuEventDestroy_v2(void* event) {
  return call([&](Machine& /*machine*/) { handles<Event>().remove(event); });
}

STAND_IN_EXPORT int cuEventRecord(void* event_handle, void* stream_handle) {
  return call([&](Machine& machine) {
    Event& event = *handles<Event>().at(event_handle);
    const std::shared_ptr<Stream>& stream = machine.stream(stream_handle);
    require(&event.device == &stream->device, Status::InvalidHandle, "the event and the stream are not of one device");
    require(!stream->capture, Status::CaptureUnsupported, "the stand-in does not capture events");
    event.mark = Mark{stream, stream->enqueued() + 1};
    stream->enqueue([time = event.mark->time] { *time = Clock::now(); });
  });
}

STAND_IN_EXPORT int cuEventQuery(void* handle) {
  bool is_pending = false;
  const int status = call([&](Machine& /*machine*/) {
    const std::optional<Mark>& mark = handles<Event>().at(handle)->mark;
    is_pending = mark && !mark->is_reached();
  });
  return is_pending ? static_cast<int>(Status::NotReady) : status;
}

STAND_IN_EXPORT int cuEventSynchronize(void* handle) {
  return call([&](Machine& machine) {
    machine.forbid_capture();
    const Event& event = *handles<Event>().at(handle);
    if (event.mark) event.mark->reach();
    report_fault(event.device);
  });
}

STAND_IN_EXPORT int cuEventElapsedTime(float* milliseconds, void* start, void* end) {
  return call([&](Machine& /*machine*/) {
    const auto time_of = [](const Event& event) {
      require(event.is_timed && event.mark, Status::InvalidHandle, "the event has no timing, or was never recorded");
      require(event.mark->is_reached(), Status::NotReady, "the event has not been waited for");
      return *event.mark->time;
    };
    const Clock::duration elapsed = time_of(*handles<Event>().at(end)) - time_of(*handles<Event>().at(start));
    *milliseconds = std::chrono::duration<float, std::milli>(elapsed).count();
  });
}

STAND_IN_EXPORT int cuGraphDestroy(void* graph) {
  return call([&](Machine& /*machine*/) { handles<Graph>().remove(graph); });
}

STAND_IN_EXPORT int cuGraphInstantiateWithFlags(void** instance, void* graph, unsigned long long /*flags*/) {
  return call(
      [&](Machine& /*machine*/) { *instance = instances().add(std::make_shared<Graph>(*handles<Graph>().at(graph))); });
}

STAND_IN_EXPORT int cuGraphLaunch(void* instance, void* handle) {
  return call([&](Machine& machine) {
    Stream& stream = *machine.stream(handle);
    require(!stream.capture, Status::CaptureUnsupported, "the launch of a graph cannot be captured");
    for (const Work& work : instances().at(instance)->work) stream.enqueue(work);
  });
}

STAND_IN_EXPORT int cuGraphExecDestroy(void* instance) {
  return call([&](Machine& machine) {
    machine.forbid_capture();
    instances().remove(instance);
  });
}

}  // namespace stand_in
// NOLINTEND(readability-identifier-naming)
