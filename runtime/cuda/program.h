#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "runtime/call.h"
#include "runtime/cuda/step.h"
#include "runtime/cuda/stream.h"

namespace hagane::runtime {
struct Instruments;
}

namespace hagane::runtime::cuda {

/// A compiled graph for one GPU: steps that run in order on a stream, over one arena. Making one needs no driver. Any
/// number of threads may run it at once, each with an arena of its own.
///
/// Buffers are dense and row-major, in the device's memory, at any address: those that are not aligned as the kernels
/// need are copied into the arena and back.
class Program {
 public:
  static constexpr int64_t kArenaAlignment = 256;

  Program(int device, std::vector<Step> steps, MemoryPlan memory);
  ~Program();

  int device() const { return device_; }
  const std::vector<Step>& steps() const { return steps_; }

  /// Does now what the first call would: sets up the device and loads the code. A stream's capture forbids that.
  void load() const;

  /// Bytes of arena that a call with these very addresses needs.
  int64_t arena_bytes(const Arguments& arguments) const;
  /// The same if all of them are aligned. It needs no driver.
  int64_t arena_bytes(std::span<const int64_t> symbols) const;

  /// Queues the steps, and returns without waiting. The arena may be freed at once to an allocator that keeps the
  /// order of the stream. Nothing else is allocated on the device, so the stream may be capturing; the code then stays
  /// loaded for good.
  ///
  /// If a check fails, the steps that write inputs do nothing from then on, in any Program, until the Error has been
  /// thrown: by the first call or synchronisation that finds the report.
  void run(const Arguments& arguments, void* arena, StreamHandle stream) const;
  /// Like `run`, but as one launch of a CUDA graph, from the second time that it sees the same addresses and symbols.
  void replay(const Arguments& arguments, void* arena, StreamHandle stream) const;
  /// Like `run`, but without the instruments. `after` follows each step that has been queued.
  void run_stepwise(const Arguments& arguments, void* arena, StreamHandle stream,
                    const std::function<void(const Step&)>& after) const;
  /// Like `run`, but waits, and gives the seconds that each kernel took on the device.
  std::vector<double> time_kernels(const Arguments& arguments, void* arena, StreamHandle stream) const;

  std::shared_ptr<const Instruments> instruments;  // if it has any

 private:
  class Loaded;

  Loaded& loaded() const;
  void run_watched(const Arguments& arguments, void* arena, StreamHandle stream) const;

  int device_;
  std::vector<Step> steps_;
  MemoryPlan memory_;
  int64_t workspace_bytes_ = 0;
  mutable std::mutex loading_;
  mutable std::atomic<bool> is_loaded_ = false;
  mutable std::unique_ptr<Loaded> loaded_;
};

}  // namespace hagane::runtime::cuda
