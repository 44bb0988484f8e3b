#pragma once

#include <vector>

#include "ir/graph.h"
#include "passes/processor.h"

namespace hagane::passes {

/// Says for each node whether it gets a buffer and a kernel of its own. The others are inlined: computed afresh
/// wherever they are read. In doubt a node is realized, since merging kernels can still save the trip through memory.
std::vector<bool> choose_realized(const ir::Graph& graph, Processor processor);

}  // namespace hagane::passes
