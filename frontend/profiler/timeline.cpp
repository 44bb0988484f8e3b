#include "frontend/profiler/timeline.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "runtime/instruments.h"

namespace hagane::detail {
namespace {

using profiler::Event;
using runtime::Recording;
using Path = std::vector<std::string>;

Device device_of(int gpu) { return gpu < 0 ? Device() : Device(Device::Type::CUDA, gpu); }

Path split(std::string_view scope) {
  Path path;
  while (!scope.empty()) {
    const size_t end = std::min(scope.find(runtime::kScopeSeparator), scope.size());
    path.emplace_back(scope.substr(0, end));
    scope.remove_prefix(std::min(end + 1, scope.size()));
  }
  return path;
}

std::string joined(std::span<const std::string> path) {
  std::string text;
  for (const std::string& name : path) text.append(text.empty() ? "" : "/").append(name);
  return text;
}

/// In whole nanoseconds, so that what lies within what is never a matter of rounding.
struct Interval {
  Event event;
  int64_t start;
  int64_t end;

  /// A GPU has one track, and the CPU one for each thread.
  std::pair<int, int64_t> track() const {
    return event.device.is_cuda() ? std::pair(event.device.index, int64_t{0}) : std::pair(-1, event.thread);
  }
};

class Builder {
 public:
  Builder(const Recording& recording, bool with_shapes) : recording_(recording), with_shapes_(with_shapes) {}

  Timeline build() && {
    for (const Recording::Span& span : recording_.spans) add(span);
    for (const Recording::Run& run : recording_.runs) add(run);
    Timeline timeline = {nest()};
    for (const auto& [time, gpu, thread, bytes, in_use] : recording_.memory)
      timeline.memory.push_back({seconds(time - recording_.start), device_of(gpu), in_use});
    return timeline;
  }

 private:
  static double seconds(int64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1e9; }

  void add(const Recording::Span& span) {
    const Event::Kind kind = span.kind == Recording::Span::Kind::Scope ? Event::Kind::Scope : Event::Kind::Compile;
    Event event = {.kind = kind, .name = span.name, .scope = joined(split(span.scope)), .thread = span.thread};
    const std::vector<Recording::MemoryChange>& changes = recording_.memory;
    for (auto change = std::ranges::lower_bound(changes, span.start, {}, &Recording::MemoryChange::time);
         change != changes.end() && change->time <= span.end; ++change) {
      if (change->thread == span.thread) event.memory += change->bytes;
    }
    intervals_.push_back({std::move(event), span.start, span.end});
  }

  const runtime::KernelLabel& label_of(const Recording::Run& run, int kernel) {
    const auto [entry, is_new] = labels_.try_emplace({run.instruments.get(), kernel, run.symbols});
    if (is_new) entry->second = run.instruments->label(kernel, run.symbols);
    return entry->second;
  }

  /// The host's scopes are on its track already. On a GPU's they go on from one program to the next.
  void add(const Recording::Run& run) {
    const Path outer = split(run.scope);
    std::vector<size_t> within_run;
    std::vector<size_t>& open = run.gpu >= 0 ? open_on_gpus_[run.gpu] : within_run;
    const size_t first_drawn = run.gpu >= 0 ? 0 : outer.size();
    for (const auto& [number, start, end] : run.kernels) {
      const runtime::KernelLabel& label = label_of(run, number);
      Path path = outer;
      for (const std::string& name : split(label.origin.scope))
        path.push_back(label.origin.backward ? name + " (backward)" : name);

      Event event = {.device = device_of(run.gpu), .thread = run.thread};
      for (size_t depth = 0; first_drawn + depth < path.size(); ++depth) {
        const std::string& name = path[first_drawn + depth];
        if (depth < open.size() && intervals_[open[depth]].event.name != name) open.resize(depth);
        if (depth == open.size()) {
          open.push_back(intervals_.size());
          Event& scope = intervals_.emplace_back(Interval{event, start, end}).event;
          scope.kind = Event::Kind::Scope;
          scope.name = name;
          scope.scope = joined(std::span(path).first(first_drawn + depth));
        }
        intervals_[open[depth]].end = end;
      }
      open.resize(path.size() - first_drawn);

      event.name = label.name;
      event.scope = joined(path);
      event.source = label.source;
      if (with_shapes_) event.shapes = label.shapes;
      event.flops = label.operations;
      event.bytes = label.bytes;
      intervals_.push_back({std::move(event), start, end});
    }
  }

  /// Of two with the same times, the one that was added first is around the other.
  std::vector<const Interval*> outermost_first() const {
    std::vector<const Interval*> order;
    for (const Interval& interval : intervals_) order.push_back(&interval);
    std::ranges::sort(order, {}, [](const Interval* it) { return std::tuple(it->track(), it->start, -it->end, it); });
    return order;
  }

  /// Works out the times, and adds each kernel's work to what is around it.
  profiler::EventList nest() {
    profiler::EventList events;
    std::vector<std::pair<const Interval*, size_t>> around;  // each with its place among the events
    for (const Interval* next : outermost_first()) {
      const Interval& interval = *next;
      const auto holds = [&](const Interval& outer) {
        return outer.track() == interval.track() && interval.start < outer.end && interval.end <= outer.end;
      };
      while (!around.empty() && !holds(*around.back().first)) around.pop_back();
      Event event = interval.event;
      // The programs of a `cond` or a loop know the scopes around it too.
      const auto is_the_same = [&](const auto& outer) {
        const Event& other = outer.first->event;
        return other.kind == Event::Kind::Scope && other.name == event.name && other.scope == event.scope;
      };
      if (event.kind == Event::Kind::Scope && std::ranges::any_of(around, is_the_same)) continue;

      event.start = seconds(interval.start - recording_.start);
      event.time = event.self_time = seconds(interval.end - interval.start);
      event.self_memory = event.memory;
      if (!around.empty()) {
        Event& parent = events[around.back().second];
        parent.self_time = std::max(parent.self_time - event.time, 0.0);
        parent.self_memory -= event.memory;
      }
      for (const auto& [outer, place] : around) {
        events[place].flops += event.flops;
        events[place].bytes += event.bytes;
      }
      around.emplace_back(&interval, events.size());
      events.push_back(std::move(event));
    }
    return events;
  }

  const Recording& recording_;
  bool with_shapes_;
  std::vector<Interval> intervals_;
  std::map<int, std::vector<size_t>> open_on_gpus_;
  std::map<std::tuple<const runtime::Instruments*, int, std::vector<int64_t>>, runtime::KernelLabel> labels_;
};

}  // namespace

Timeline make_timeline(const Recording& recording, bool with_shapes) { return Builder(recording, with_shapes).build(); }

}  // namespace hagane::detail
