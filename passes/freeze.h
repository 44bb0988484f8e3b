#pragma once

#include "passes/freezing/pack_weights.h"
#include "passes/freezing/split_frozen.h"
#include "passes/pass_log.h"

namespace hagane::passes {

/// Prepares a graph, which may hold composites, for many calls between which the `frozen` inputs keep their values.
/// Their sizes must be constant. Unlike `optimize`, it trades rounding for speed: see docs/numerics.md.
Frozen freeze(ir::Graph graph, std::span<const int> frozen, const PanelWidths& widths, const PassLog& log);
/// Without packed panels and Winograd's algorithm, which serve a CPU's tiles.
Frozen freeze_for_gpu(ir::Graph graph, std::span<const int> frozen, const PassLog& log);

}  // namespace hagane::passes
