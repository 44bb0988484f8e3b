#pragma once

#include <optional>

#include "ir/graph.h"
#include "passes/processor.h"

namespace hagane::passes {

/// How many of a joint graph's inputs and outputs belong to its forward half.
struct PrimalPorts {
  int inputs;
  int outputs;
};

struct MemoryBudget {
  int64_t bytes;
  ir::Origin origin = {};
};

/// The most bytes that a call allocates, at the hints of its symbols: its arena and its outputs. A joint graph, which
/// has to be optimised, is partitioned first; the peak is then the higher of the two halves', with all that is saved.
int64_t planned_peak(const ir::Graph& graph, Processor processor, std::optional<PrimalPorts> joint = {});

/// The graph with as little recomputation as brings its `planned_peak` within the budget. If no amount does, an Error
/// gives the least budget that would be met.
ir::Graph fit_memory_budget(const ir::Graph& graph, const MemoryBudget& budget, Processor processor,
                            std::optional<PrimalPorts> joint = {});

}  // namespace hagane::passes
