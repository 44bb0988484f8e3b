#include "runtime/recording.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <map>
#include <mutex>
#include <utility>

#include "ir/forks.h"
#include "runtime/cuda/stream.h"

namespace hagane::runtime {
namespace {

using Span = Recording::Span;

struct Recorder {
  ir::ForkSafeMutex<> mutex;
  Recording recording;
  bool with_memory = false;
};

Recorder& recorder() { return ir::process_wide<Recorder>(); }

int64_t this_thread() {
  thread_local const int64_t id = gettid();
  return id;
}

std::vector<Span>& open_scopes() {
  thread_local std::vector<Span> scopes;
  return scopes;
}

std::string current_scope() {
  if (open_scopes().empty()) return {};
  const Span& innermost = open_scopes().back();
  return open_scopes().size() == 1 ? innermost.name : innermost.scope + kScopeSeparator + innermost.name;
}

/// The caller holds the lock.
void add_span(Recording& recording, Span span) {
  if (span.start >= recording.start) recording.spans.push_back(std::move(span));
}

int64_t nanoseconds_between(const cuda::Event& start, const cuda::Event& end) {
  return std::llround(end.seconds_since(start) * 1e9);
}

/// Events know only their distances, so one more, whose end the host sees, ties them to the host's clock.
void place_on_host_clock(int gpu, const std::vector<Recording::Run*>& runs) {
  for (const Recording::Run* run : runs) run->events->back().synchronize();
  const cuda::Device& device = cuda::Device::at(gpu);
  cuda::Event anchor(device, cuda::Event::Timing::On);
  anchor.record({device});
  anchor.synchronize();
  const int64_t now = nanoseconds_now();

  int64_t time = 0;
  for (Recording::Run* run : runs) {
    const std::vector<cuda::Event>& events = *run->events;
    // The driver rounds long distances, which must not make one run reach into the next.
    time = std::max(time, now - nanoseconds_between(events.front(), anchor));
    for (size_t i = 0; i < run->kernels.size(); ++i) {
      run->kernels[i].start = time;
      run->kernels[i].end = time += nanoseconds_between(events[i], events[i + 1]);
    }
    run->events = nullptr;
  }
}

}  // namespace

std::atomic<bool> recording_is_on = false;

int64_t nanoseconds_now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void start_recording(bool with_memory) {
  Recording forgotten;  // it goes after the lock, since it may hold the last reference to memory
  const std::scoped_lock lock(recorder().mutex);
  forgotten = std::exchange(recorder().recording, {.start = nanoseconds_now()});
  recorder().with_memory = with_memory;
  recording_is_on = true;
}

Recording stop_recording() {
  Recording recording;
  {
    const std::scoped_lock lock(recorder().mutex);
    recording_is_on = false;
    recording = std::exchange(recorder().recording, {});
  }
  const int64_t now = nanoseconds_now();
  for (Span span : open_scopes()) {
    span.end = now;
    add_span(recording, std::move(span));
  }

  std::map<int, std::vector<Recording::Run*>> by_gpu;
  for (Recording::Run& run : recording.runs) {
    if (run.events) by_gpu[run.gpu].push_back(&run);
  }
  for (const auto& [gpu, runs] : by_gpu) place_on_host_clock(gpu, runs);
  return recording;
}

void record(Recording::Run run) {
  run.thread = this_thread();
  run.scope = current_scope();
  const std::scoped_lock lock(recorder().mutex);
  if (is_recording()) recorder().recording.runs.push_back(std::move(run));
}

void record(Span span) {
  span.thread = this_thread();
  span.scope = current_scope();
  const std::scoped_lock lock(recorder().mutex);
  if (is_recording()) add_span(recorder().recording, std::move(span));
}

void record_memory(int gpu, int64_t bytes, int64_t in_use) {
  const std::scoped_lock lock(recorder().mutex);
  if (is_recording() && recorder().with_memory)
    recorder().recording.memory.push_back({nanoseconds_now(), gpu, this_thread(), bytes, in_use});
}

void enter_scope(std::string_view name) {
  open_scopes().push_back({Span::Kind::Scope, std::string(name), nanoseconds_now(), 0, this_thread(), current_scope()});
}

void leave_scope() {
  if (open_scopes().empty()) return;  // it was entered on another thread
  Span span = std::move(open_scopes().back());
  open_scopes().pop_back();
  span.end = nanoseconds_now();
  record(std::move(span));
}

}  // namespace hagane::runtime
