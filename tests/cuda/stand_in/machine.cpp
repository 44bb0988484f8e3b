#include "tests/cuda/stand_in/machine.h"

namespace stand_in {

void Stream::enqueue(Work work) {
  constexpr int kQueueLength = 1024;
  if (capture) {
    require(capture->is_valid, Status::CaptureInvalidated, "an earlier error has spoilt the capture");
    capture->work.push_back(std::move(work));
    return;
  }
  queue.push_back(std::move(work));
  run_until(enqueued() - kQueueLength);
}

void Stream::run_until(int64_t count) {
  while (started < count) {
    const Work work = std::move(queue.front());
    queue.pop_front();
    ++started;
    try {
      work();
    } catch (const Failure& failure) {
      if (!device.fault) device.fault = failure;
    }
  }
}

Machine::Machine() {
  for (Device& device : devices) default_streams[device.index] = streams.add(std::make_shared<Stream>(Stream{device}));
}

Device& Machine::device_at(int index) {
  require(index >= 0 && index < std::ssize(devices), Status::InvalidDevice, "invalid device ordinal");
  return devices[index];
}

Device& Machine::current_device() {
  require(!caller().contexts.empty(), Status::InvalidContext, "the thread has no context");
  return *caller().contexts.back();
}

const std::shared_ptr<Stream>& Machine::stream(void* handle) {
  constexpr uintptr_t kLegacyStream = 1;
  const bool is_default = reinterpret_cast<uintptr_t>(handle) <= kLegacyStream;
  return streams.at(is_default ? default_streams[current_device().index] : handle);
}

void Machine::finish_work(const Device& device) {
  for (const auto& [handle, stream] : streams.all()) {
    if (&stream->device == &device) stream->run_until(stream->enqueued());
  }
}

void Machine::forbid_capture() {
  constexpr int kRelaxed = 2;
  if (caller().capture_mode == kRelaxed) return;
  for (const auto& [handle, stream] : streams.all()) {
    if (!stream->capture || stream->capture->thread != std::this_thread::get_id()) continue;
    stream->capture->is_valid = false;
    fail(Status::CaptureUnsupported, "operation not permitted when stream is capturing");
  }
}

Machine& machine() {
  static Machine& only = *new Machine;  // destructors of statics may still call the driver
  return only;
}

void report_fault(Device& device) {
  if (const std::optional<Failure> fault = std::exchange(device.fault, std::nullopt))
    throw Failure(fault->status, fault->what());
}

int call(const std::function<void(Machine&)>& body) {
  const std::scoped_lock lock(machine().mutex);
  try {
    require(machine().is_initialised, Status::NotInitialized, "cuInit has not been called");
    body(machine());
    return 0;
  } catch (const Failure& failure) {
    machine().caller().last_failure = failure;
    return static_cast<int>(failure.status);
  }
}

}  // namespace stand_in
