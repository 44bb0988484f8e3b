// Catch2 checks of a graph on cuda:0. A failure prints the graph and its schedules.
#pragma once

#include <string_view>

#include "tests/cuda/cuda_runner.h"
#include "tests/support/dice.h"

namespace hagane::testing {

using Runs = std::vector<ir::Sizes>;

/// Against the interpreter on random inputs, edge values among them, with no more error than `error_bounds.h` allows.
void check_exactly(const RandomGraph& sample, uint64_t seed, const Scheduling& scheduling = {});
/// The text is that of `hir`.
void check_exactly(std::string_view text, const Runs& runs = {{}, {}}, const Scheduling& scheduling = {});

/// The seeds of a fuzzer: `count` of them on the stand-in, and more on a real GPU, unless the environment says.
std::vector<uint64_t> gpu_fuzz_seeds(int64_t count);
/// Mostly random schedules, and often those for a tiny GPU.
Scheduling random_scheduling(Dice& dice);

struct Closeness {
  /// Times the error that a couple of roundings to 16 bits make, or a long sum in a wider dtype.
  double slack = 1;
  /// For sizes at which the interpreter is too slow.
  bool against_cpu = false;
  /// No element counts as smaller than this, since where all terms cancel only their rounding is left.
  double least_size = 0.01;
};

/// On floats between -1 and 1 and integers from 0 to 99. The error of an element is held against its own size plus
/// that of its row's typical one. That suits long chains of sums, whose worst case says little.
void check_closely(const ir::Graph& graph, const Runs& runs = {{}}, const Scheduling& scheduling = {},
                   const Closeness& closeness = {});

}  // namespace hagane::testing
