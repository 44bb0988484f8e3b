#pragma once

#include <optional>

#include "tests/support/random_graph.h"

namespace hagane::testing {

/// A graph that runs the sample as a block kernel of three programs, each on a third of every input and output. Nothing
/// if the sample has an op that a block kernel cannot have.
std::optional<RandomGraph> as_block_kernel(const RandomGraph& sample);

}  // namespace hagane::testing
