#pragma once

#include "frontend/onnx/export/builder.h"
#include "ir/graph.h"

namespace hagane::onnx {

/// Appends the nodes of a graph whose inputs have these names, and gives those of its outputs, then of its updates.
/// What ONNX cannot express is noted in the target.
Names translate(const ir::Graph& graph, const Names& inputs, Builder& builder, Target& target);

}  // namespace hagane::onnx
