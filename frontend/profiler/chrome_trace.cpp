#include <unistd.h>

#include <array>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "frontend/profiler/timeline.h"

namespace hagane::detail {
namespace {

using Json = nlohmann::json;
using profiler::Event;

/// Above the ids that Linux gives its threads.
constexpr int64_t kStepsTrack = 1 << 23;

int64_t track_of(const Event& event) {
  return event.device.is_cuda() ? kStepsTrack + 1 + event.device.index : event.thread;
}

double microseconds(double seconds) { return std::round(seconds * 1e9) / 1e3; }

Json arguments_of(const Event& event) {
  Json arguments = Json::object();
  if (!event.scope.empty()) arguments["scope"] = event.scope;
  if (!event.source.empty()) arguments["source"] = event.source;
  if (!event.shapes.empty()) arguments["shapes"] = event.shapes;
  if (event.flops > 0 && event.time > 0) arguments["GFLOP/s"] = std::round(event.flops / event.time / 1e7) / 100;
  if (event.bytes > 0 && event.time > 0) arguments["GB/s"] = std::round(event.bytes / event.time / 1e7) / 100;
  if (event.memory != 0) arguments["allocated bytes"] = event.memory;
  return arguments;
}

class Writer {
 public:
  void add(Json event) {
    event["pid"] = process_;
    text_.append(text_.empty() ? "{\"traceEvents\": [\n" : ",\n");
    text_.append(event.dump(-1, ' ', false, Json::error_handler_t::replace));
  }

  void add_slice(const Event& event, std::string_view category, int64_t track, const std::string& track_name) {
    if (named_tracks_.insert(track).second)
      add({{"ph", "M"}, {"name", "thread_name"}, {"tid", track}, {"args", {{"name", track_name}}}});
    add({{"ph", "X"},
         {"cat", category},
         {"name", event.name},
         {"tid", track},
         {"ts", microseconds(event.start)},
         {"dur", microseconds(event.time)},
         {"args", arguments_of(event)}});
  }

  std::string finish() && { return std::move(text_) + "\n]}\n"; }

 private:
  int process_ = getpid();
  std::set<int64_t> named_tracks_;
  std::string text_;
};

}  // namespace

std::string chrome_trace(const Timeline& timeline) {
  constexpr std::array kCategories = {"kernel", "user_annotation", "compile"};
  Writer writer;
  writer.add({{"ph", "M"}, {"name", "process_name"}, {"args", {{"name", "hagane"}}}});
  for (const Event& step : timeline.steps) writer.add_slice(step, "step", kStepsTrack, "steps");
  for (const Event& event : timeline.events)
    writer.add_slice(event, kCategories.at(static_cast<size_t>(event.kind)), track_of(event), to_string(event.device));
  for (const auto& [time, device, bytes] : timeline.memory) {
    writer.add({{"ph", "C"},
                {"name", "memory on " + to_string(device)},
                {"ts", microseconds(time)},
                {"args", {{"bytes", bytes}}}});
  }
  return std::move(writer).finish();
}

}  // namespace hagane::detail
