#pragma once

#include <array>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "tests/cuda/stand_in/failure.h"
#include "tests/cuda/stand_in/memory.h"

namespace stand_in {

using Work = std::function<void()>;

/// With its primary context, whose handle is its address.
struct Device {
  int index;
  const char* name;
  int architecture;
  int multiprocessors;
  int max_shared_bytes;
  /// What a kernel did wrong. The next synchronisation reports it, and then, unlike a real one, the context goes on.
  std::optional<Failure> fault = {};
};

/// Work waits here until something waits for it, so that a missing synchronisation gives stale data every time.
struct Stream {
  struct Capture {
    std::thread::id thread = std::this_thread::get_id();
    std::vector<Work> work = {};
    bool is_valid = true;
  };

  void enqueue(Work work);
  int64_t enqueued() const { return started + std::ssize(queue); }
  /// Runs the first so many that were ever enqueued.
  void run_until(int64_t count);

  Device& device;
  std::deque<Work> queue = {};
  int64_t started = 0;
  std::optional<Capture> capture = {};
};

/// Objects by their handles, which the driver checks.
template <class Object>
class Handles {
 public:
  void* add(std::shared_ptr<Object> object) {
    void* const handle = object.get();
    objects_[handle] = std::move(object);
    return handle;
  }
  const std::shared_ptr<Object>& at(void* handle) const {
    const auto found = objects_.find(handle);
    require(found != objects_.end(), Status::InvalidHandle, "the handle was never made, or has been destroyed");
    return found->second;
  }
  void remove(void* handle) { objects_.erase(at(handle).get()); }
  const auto& all() const { return objects_; }

 private:
  std::map<void*, std::shared_ptr<Object>> objects_;
};

/// The state behind the driver's calls.
struct Machine {
  Machine();

  Device& device_at(int index);
  /// That of the calling thread's context.
  Device& current_device();
  /// A null handle is the current device's default stream.
  const std::shared_ptr<Stream>& stream(void* handle);
  void finish_work(const Device& device);
  /// For calls that a thread may not make while it captures a graph, unless its mode is relaxed.
  void forbid_capture();

  std::mutex mutex;
  bool is_initialised = false;
  std::array<Device, 2> devices = {
      {{0, "Stand-in for an H100", 90, 132, 227 << 10}, {1, "Stand-in for an A100", 80, 108, 163 << 10}}};
  Memory memory;
  Handles<Stream> streams;
  std::array<void*, 2> default_streams;
  uint64_t next_order = 0;  // see Launch::order
  int64_t most_blocks = INT64_MAX;

  struct Caller {
    std::vector<Device*> contexts;
    std::optional<Failure> last_failure;
    int capture_mode = 0;
  };
  /// Not `thread_local`, which would be gone before the destructors of statics run.
  std::map<std::thread::id, Caller> callers;
  Caller& caller() { return callers[std::this_thread::get_id()]; }
};

Machine& machine();
void report_fault(Device& device);

/// Runs the body of one of the driver's functions, and gives its `CUresult`.
int call(const std::function<void(Machine&)>& body);

}  // namespace stand_in
