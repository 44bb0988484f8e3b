#pragma once

#include <vector>

#include "ir/graph.h"

namespace hagane::codegen {

/// Which nodes of a block kernel are stages.
struct Staging {
  explicit Staging(const ir::Graph& body);

  std::vector<bool> is_stage;
  /// The last stage that needs each node. After that, the scratch of a stage can hold another.
  std::vector<ir::NodeId> last_reader;
  /// The input that a load or a store has its memory from.
  std::vector<int> memory;
  /// The first stage that is kept because it costs too much to compute twice, if any.
  ir::NodeId first_costly = -1;
};

}  // namespace hagane::codegen
