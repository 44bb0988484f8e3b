// Where the time and the memory go, kernel by kernel.
#pragma once

#include <hagane/tensor.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace hagane::profiler {

/// Something that took time, or the sum of `count` like it. Times are in seconds.
struct Event {
  enum class Kind : uint8_t { Kernel, Scope, Compile };

  Kind kind = Kind::Kernel;
  std::string name;    ///< A kernel is named after its ops: "linear+gelu".
  std::string scope;   ///< The `record_function` scopes around it: "forward/encoder".
  std::string source;  ///< A kernel's lines: "model.cpp:12,14".
  std::string shapes;  ///< With `record_shapes`, what a kernel reads and writes: "f32[8, 4], f32[4, 2] -> f32[8, 2]".
  Device device;
  int64_t thread = 0;
  int64_t count = 1;
  double start = 0;  ///< Since the recording began.
  double time = 0;
  double self_time = 0;     ///< Without that of the events within it.
  double flops = 0;         ///< The multiplications and additions of matmuls, convolutions and attention.
  double bytes = 0;         ///< Each element that a kernel reads or writes counts once.
  int64_t memory = 0;       ///< With `profile_memory`, the bytes that a scope has allocated and not freed.
  int64_t self_memory = 0;  ///< Without those of the scopes within it.
};

struct TableOptions {
  /// "self_time_total", "time_total", "time", "count", "flops", "gflops", "bandwidth", "memory_usage",
  /// "self_memory_usage" or "name".
  std::string sort_by = "self_time_total";
  /// With -1, all of them.
  int64_t row_limit = 100;
};

class EventList : public std::vector<Event> {
 public:
  /// Adds up those that differ only in their times and threads.
  EventList key_averages() const;
  std::string table(const TableOptions& options = {}, Location where = Location::current()) const;
};

struct MemorySample {
  double time;
  Device device;
  int64_t bytes;  ///< In use from then on, by tensors and running programs.
};

/// Steps go round: `wait` with the profiler off, `warmup` that are thrown away, and `active` that are kept.
struct Schedule {
  int64_t wait = 0;
  int64_t warmup = 0;
  int64_t active = 1;
  int64_t repeat = 0;  ///< How many rounds there are. With 0, they never end.
  int64_t skip_first = 0;
};

class Profile;

struct ProfileOptions {
  /// Without one, everything is recorded until `stop`.
  std::optional<Schedule> schedule = {};
  /// Called after the active steps of each round.
  std::function<void(const Profile&)> on_trace_ready = {};
  bool record_shapes = false;
  bool profile_memory = false;
};

/// Records the kernels of all threads and devices from its construction on. A process may have one running at a time.
class Profile {
 public:
  explicit Profile(ProfileOptions options = {}, Location where = Location::current());
  /// Stops it.
  ~Profile();
  Profile(const Profile&) = delete;
  Profile& operator=(const Profile&) = delete;

  /// Ends a step of the schedule.
  void step(Location where = Location::current());
  int64_t step_num() const;
  void stop(Location where = Location::current());

  // These tell of the last round that has ended, or without a schedule of everything up to `stop`.
  const EventList& events(Location where = Location::current()) const;
  EventList key_averages(Location where = Location::current()) const { return events(where).key_averages(); }
  const std::vector<MemorySample>& memory_timeline(Location where = Location::current()) const;
  /// A file for ui.perfetto.dev or chrome://tracing.
  void export_chrome_trace(const std::string& path, Location where = Location::current()) const;

 private:
  class State;

  std::unique_ptr<State> state_;
};

/// Names the work that this thread records while it lives.
class [[nodiscard]] RecordFunction {
 public:
  explicit RecordFunction(std::string_view name);
  ~RecordFunction();
  RecordFunction(const RecordFunction&) = delete;
  RecordFunction& operator=(const RecordFunction&) = delete;

 private:
  enum class Role : uint8_t { None, Traced, Timed };

  Role role_ = Role::None;
  std::string_view outer_;
};

inline RecordFunction record_function(std::string_view name) { return RecordFunction(name); }

}  // namespace hagane::profiler
