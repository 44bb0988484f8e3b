#pragma once

#include "tests/cuda/cuda_runner.h"
#include "tests/support/joint_graph.h"
#include "tests/support/random_images.h"

namespace hagane::testing {

/// How many of each kind run on the stand-in, and go through the real NVRTC.
inline constexpr int kFuzzedGraphs = 120;
inline constexpr int kFuzzedImageGraphs = 30;

inline RandomGraph fuzzed_graph(uint64_t seed) {
  RandomGraph sample = random_graph(seed);
  if (seed % 5 == 4) sample.graph = joint_graph(sample.graph);
  return sample;
}

inline RandomGraph fuzzed_image_graph(uint64_t seed) {
  RandomGraph sample = random_image_graph(seed);
  if (seed % 2 == 1) sample.graph = joint_graph(sample.graph);
  return sample;
}

/// One graph in three has random schedules.
inline Scheduling fuzzed_scheduling(uint64_t seed) { return seed % 3 == 2 ? Scheduling{.seed = seed} : Scheduling{}; }

}  // namespace hagane::testing
