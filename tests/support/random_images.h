// Random uses of the ops on images. Their sizes have to fit each other too closely for random_graph to hit on them.
#pragma once

#include <optional>

#include "tests/support/random_graph.h"

namespace hagane::testing {

/// The forward ops that `random_image_graph` knows.
std::span<const ir::Op> image_ops();

struct ImageGraphOptions {
  /// The graph is this one op, whose operands are its inputs in order and whose results are its outputs. Without it,
  /// the graph is a small network.
  std::optional<ir::Op> only = {};
  std::optional<DType> dtype = {};
  bool tiny = false;  // few enough elements to nudge each in turn
};

/// Some of the graphs have a symbolic batch and symbolic spatial sizes.
RandomGraph random_image_graph(uint64_t seed, const ImageGraphOptions& options = {});

}  // namespace hagane::testing
