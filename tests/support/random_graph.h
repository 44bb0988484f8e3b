#pragma once

#include <vector>

#include "ir/array.h"
#include "ir/graph.h"

namespace hagane::testing {

struct RandomGraph {
  ir::Graph graph;
  /// Values of the symbols to run it at, 0 and 1 among them. At these it cannot fail, whatever its inputs hold.
  std::vector<ir::Sizes> runs;
};

/// A graph of any ops, dtypes and shapes. With `allow_large`, some are big enough for threads and cache blocking.
RandomGraph random_graph(uint64_t seed, bool allow_large = true);

}  // namespace hagane::testing
