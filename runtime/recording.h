// What the whole process does while a profiler is on, as raw times. Nothing is named or added up until it is over.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace hagane::runtime {

namespace cuda {
class Event;
}
struct Instruments;

/// Stands between the names of scopes that lie within each other.
inline constexpr char kScopeSeparator = '\x1f';

/// Times are those of `nanoseconds_now`, and a `gpu` of -1 is the CPU.
struct Recording {
  struct Kernel {
    int number;
    int64_t start = 0;
    int64_t end = 0;
  };

  /// One call of a Program.
  struct Run {
    std::shared_ptr<const Instruments> instruments;
    std::vector<int64_t> symbols;
    int gpu = -1;
    std::vector<Kernel> kernels = {};
    /// On a GPU, one before the first kernel and one after each. They become the kernels' times at the end.
    std::shared_ptr<std::vector<cuda::Event>> events = {};
    int64_t thread = 0;
    std::string scope = {};
  };

  struct Span {
    enum class Kind : uint8_t { Scope, Compile };

    Kind kind;
    std::string name;
    int64_t start;
    int64_t end;
    int64_t thread = 0;
    std::string scope = {};  // those around it
  };

  struct MemoryChange {
    int64_t time;
    int gpu;
    int64_t thread;
    int64_t bytes;  // negative if they were freed
    int64_t in_use;
  };

  int64_t start = 0;
  std::vector<Run> runs;
  std::vector<Span> spans;
  std::vector<MemoryChange> memory;
};

extern std::atomic<bool> recording_is_on;
inline bool is_recording() { return recording_is_on.load(std::memory_order_relaxed); }

int64_t nanoseconds_now();

/// Forgets whatever has been recorded.
void start_recording(bool with_memory);
/// Ends the scopes that this thread has open, and waits for the kernels that GPUs have been given.
Recording stop_recording();

// These fill in the thread and its scopes, and do nothing unless a recording is on.
void record(Recording::Run run);
void record(Recording::Span span);
void record_memory(int gpu, int64_t bytes, int64_t in_use);

/// The scopes of this thread.
void enter_scope(std::string_view name);
void leave_scope();

}  // namespace hagane::runtime
