// Inline, so that only the tests that use it need to link autograd.
#pragma once

#include "autograd/differentiate.h"

namespace hagane::testing {

/// `graph` with a further input for the gradient at each float output, and a further output for the gradient that then
/// reaches each of the old inputs, where one does.
inline ir::Graph joint_graph(ir::Graph graph) {
  const std::vector<ir::Port> primals = graph.inputs();
  std::vector<ir::Value> targets;
  for (const ir::Port& input : primals) targets.push_back(input.value);
  std::vector<ir::Value> outputs;
  std::vector<ir::Value> tangents;
  for (const auto& [name, value] : graph.outputs) {
    if (!is_floating_point(graph.type(value).dtype)) continue;
    outputs.push_back(value);
    tangents.push_back(graph.add_input("d" + name, graph.type(value)));
  }
  const std::vector<ir::Value> gradients = autograd::differentiate(graph, outputs, tangents, targets);
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (gradients[i]) graph.outputs.push_back({"d" + primals[i].name, gradients[i]});
  }
  return graph;
}

}  // namespace hagane::testing
