#include "ir/onto_inputs.h"

#include "ir/rewrite.h"

namespace hagane::ir {

Graph onto_inputs(const Graph& graph, Graph frame, std::span<const int> positions) {
  frame.symbols = graph.symbols;
  GraphCopy copy(graph);
  for (size_t i = 0; i < positions.size(); ++i)
    copy.replace(graph.inputs()[i].value.node, frame.inputs()[positions[i]].value);
  copy.graph = std::move(frame);
  for (NodeId id = 0; id < graph.size(); ++id) copy.add(id);
  Graph result = std::move(copy).finish();
  for (Update& update : result.updates) update.input = positions[update.input];
  return result;
}

}  // namespace hagane::ir
