#pragma once

#include <utility>

#include "runtime/cuda/device.h"

namespace hagane::runtime::cuda {

/// A queue of work on a device, which may be someone else's. The default is the device's default stream.
struct Stream {
  const Device& device;
  StreamHandle handle = nullptr;

  /// Waits for its work, and throws the Error of a check that has failed on the device.
  void synchronize() const;
  /// Whether its work is being recorded into a CUDA graph.
  bool is_capturing() const;
};

/// Likewise for all the streams of a device.
void synchronize(const Device& device);

/// A new stream, which does not wait for the default one.
class OwnedStream {
 public:
  explicit OwnedStream(const Device& device);
  ~OwnedStream();
  OwnedStream(const OwnedStream&) = delete;
  OwnedStream& operator=(const OwnedStream&) = delete;

  const Stream& get() const { return stream_; }

 private:
  Stream stream_;
};

/// A point in the work of a stream.
class Event {
 public:
  enum class Timing : bool { Off, On };

  explicit Event(const Device& device, Timing timing = Timing::Off);
  ~Event();
  Event(Event&& other) noexcept : device_(other.device_), handle_(std::exchange(other.handle_, nullptr)) {}

  /// The stream is one of its device's.
  void record(const Stream& stream);
  void synchronize() const;
  /// Whether the stream has yet to come to this point. It does not wait, and leaves failures to those who do.
  bool is_pending() const;
  /// Makes the later work of a stream, on any device, wait for this point.
  void hold_back(const Stream& stream) const;
  /// Waits for this point. Both must have timing.
  double seconds_since(const Event& start) const;

 private:
  const Device& device_;
  EventHandle handle_ = nullptr;
};

}  // namespace hagane::runtime::cuda
