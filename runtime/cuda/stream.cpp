#include "runtime/cuda/stream.h"

#include "runtime/cuda/context.h"
#include "runtime/cuda/failure.h"

namespace hagane::runtime::cuda {

void Stream::synchronize() const {
  const DeviceScope scope(device);
  driver().stream_synchronize(handle);
  throw_if_failed(device);
}

bool Stream::is_capturing() const {
  if (handle == nullptr) return false;
  const DeviceScope scope(device);
  int status = 0;
  driver().stream_is_capturing(handle, &status);
  return status != 0;
}

void synchronize(const Device& device) {
  const DeviceScope scope(device);
  wait_for_context(device);
  throw_if_failed(device);
}

OwnedStream::OwnedStream(const Device& device) : stream_{device} {
  const DeviceScope scope(device);
  driver().stream_create(&stream_.handle, kStreamNonBlocking);
}

OwnedStream::~OwnedStream() {
  release_on(stream_.device, [&] {
    // A later stream may get the same handle, and with it the memory that this one has cached.
    driver().stream_synchronize(stream_.handle);
    driver().stream_destroy(stream_.handle);
  });
}

Event::Event(const Device& device, Timing timing) : device_(device) {
  const DeviceScope scope(device);
  driver().event_create(&handle_, timing == Timing::On ? 0 : kEventDisableTiming);
}

Event::~Event() {
  if (handle_ != nullptr) release_on(device_, [&] { driver().event_destroy(handle_); });
}

void Event::record(const Stream& stream) {
  const DeviceScope scope(device_);
  driver().event_record(handle_, stream.handle);
}

void Event::synchronize() const {
  const DeviceScope scope(device_);
  driver().event_synchronize(handle_);
}

bool Event::is_pending() const {
  constexpr Result kNotReady = 600;
  return driver().event_query.unchecked(handle_) == kNotReady;
}

void Event::hold_back(const Stream& stream) const {
  const DeviceScope scope(stream.device);
  driver().stream_wait(stream.handle, handle_, 0);
}

double Event::seconds_since(const Event& start) const {
  const DeviceScope scope(device_);
  synchronize();
  float milliseconds = 0;
  driver().event_elapsed(&milliseconds, start.handle_, handle_);
  return milliseconds / 1e3;
}

}  // namespace hagane::runtime::cuda
