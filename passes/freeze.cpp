#include "passes/freeze.h"

#include "passes/freezing/fold_scales.h"
#include "passes/freezing/join_matmuls.h"
#include "passes/optimize.h"
#include "passes/winograd.h"

namespace hagane::passes {

Frozen freeze(ir::Graph graph, std::span<const int> frozen, const PanelWidths& widths, const PassLog& log) {
  log.run("fold-scales", graph, [&](const ir::Graph& old) { return fold_scales(old, frozen); });
  log.run("winograd", graph, [&](const ir::Graph& old) { return use_winograd_if_frozen(old, frozen); });
  graph = optimize(std::move(graph), log);
  log.run("join-matmuls", graph, [&](const ir::Graph& old) { return join_matmuls(old, frozen); });
  log.run("pack-weights", graph, [&](const ir::Graph& old) { return pack_weights(old, frozen, widths); });
  return split_frozen(graph, frozen);
}

Frozen freeze_for_gpu(ir::Graph graph, std::span<const int> frozen, const PassLog& log) {
  log.run("fold-scales", graph, [&](const ir::Graph& old) { return fold_scales(old, frozen); });
  graph = optimize(std::move(graph), log, Processor::Gpu);
  log.run("join-matmuls", graph, [&](const ir::Graph& old) { return join_matmuls(old, frozen); });
  return split_frozen(graph, frozen);
}

}  // namespace hagane::passes
