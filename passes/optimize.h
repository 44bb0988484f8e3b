#pragma once

#include "ir/graph.h"
#include "passes/pass_log.h"

namespace hagane::passes {

/// All Graph to Graph rewrites, in order. Inputs, outputs, updates and symbols keep their positions. The result holds
/// only primitives, no `detach`, no dead node but for inputs, and no node twice.
ir::Graph optimize(ir::Graph graph, const PassLog& log);

}  // namespace hagane::passes
