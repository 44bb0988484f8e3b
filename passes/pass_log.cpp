#include "passes/pass_log.h"

#include <chrono>

#include "ir/text.h"

namespace hagane::passes {

void PassLog::record(std::string_view stage, std::string_view extension, std::string_view text) const {
  if (enabled()) sink_(stage, extension, text);
}

void PassLog::record(std::string_view stage, const ir::Graph& graph) const {
  if (enabled()) sink_(stage, "hir", to_string(graph));
}

void PassLog::run(std::string_view stage, ir::Graph& graph,
                  const std::function<ir::Graph(const ir::Graph&)>& pass) const {
  const std::string before = enabled() ? to_string(graph) : "";
  const ir::NodeId nodes = graph.size();
  const auto start = std::chrono::steady_clock::now();
  graph = pass(graph);
  const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
  if (!enabled()) return;

  const std::string after = to_string(graph);
  if (after == before) return;
  sink_(stage, "hir",
        fmt::format("# {}: {} nodes to {} in {:.3f} ms\n{}", stage, nodes, graph.size(), time.count(), after));
}

}  // namespace hagane::passes
