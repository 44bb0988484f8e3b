// Schedules in words, for dumps. Axes are named as in the text of the kernel.
#pragma once

#include <string>

#include "codegen/lower/schedule.h"

namespace hagane::codegen {

std::string to_string(const SweepSchedule& schedule);
std::string to_string(const SquareSchedule& schedule);
std::string to_string(const TileSchedule& schedule);

/// What the tuner may change, a line for each.
std::string describe_decisions(const Decider& decider, const Choices& tuned);

}  // namespace hagane::codegen
