#pragma once

#include <hagane/profiler.h>

#include "runtime/recording.h"

namespace hagane::detail {

/// One round of a profile.
struct Timeline {
  profiler::EventList events;  // each before those that lie within it
  profiler::EventList steps;
  std::vector<profiler::MemorySample> memory;
};

/// Names the kernels, and gives those that share a scope inside a program a span around them. It fills in no steps.
Timeline make_timeline(const runtime::Recording& recording, bool with_shapes);

/// In Chrome's Trace Event Format.
std::string chrome_trace(const Timeline& timeline);

}  // namespace hagane::detail
