// Hides communication behind computation. Ranks may have compiled different graphs, so the one thing that these passes
// keep is the order in which collectives start. Buckets may differ: the runtime finds the ones that all ranks share.
#pragma once

#include "passes/fusion/kernel_graph.h"

namespace hagane::passes {

/// Makes each collective read the token of the one before, so that fusion cannot reorder them.
void chain_collectives(KernelGraph& graph);

/// Joins independent neighbours into buckets, and splits each bucket into a start, as soon as its operands exist, and
/// a wait, right before the first reader of its results. Two bounds keep whole tensors from piling up: a gather starts
/// only once the one before has been waited for, and at most two reduce-scatters are under way.
void overlap_collectives(KernelGraph& graph);

}  // namespace hagane::passes
