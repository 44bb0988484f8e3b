#include "passes/optimize.h"

#include "ir/composites.h"
#include "passes/accumulate_early.h"
#include "passes/assign_layouts.h"
#include "passes/flash_attention.h"
#include "passes/simplify.h"
#include "passes/unroll_reductions.h"

namespace hagane::passes {

ir::Graph optimize(ir::Graph graph, const PassLog& log, Processor processor) {
  log.run("expand-composites", graph, processor == Processor::Gpu ? expand_all_but_attention : ir::expand_composites);
  log.run("simplify", graph, simplify);
  log.run("unroll-reductions", graph, unroll_reductions);
  if (processor == Processor::Gpu) log.run("lay-out-attention", graph, lay_out_attention);
  log.run("assign-layouts", graph, assign_layouts);
  if (!graph.updates.empty()) log.run("accumulate-early", graph, accumulate_early);
  return graph;
}

}  // namespace hagane::passes
