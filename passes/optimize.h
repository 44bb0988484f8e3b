#pragma once

#include "ir/graph.h"
#include "passes/pass_log.h"
#include "passes/processor.h"

namespace hagane::passes {

/// All Graph to Graph rewrites, in order. Inputs, outputs, updates and symbols keep their positions. The result holds
/// no `detach`, no dead node but for inputs, no node twice, and no composite but for flash attention on a GPU.
ir::Graph optimize(ir::Graph graph, const PassLog& log, Processor processor = Processor::Cpu);

}  // namespace hagane::passes
