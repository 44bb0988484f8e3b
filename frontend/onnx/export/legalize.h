#pragma once

#include "ir/graph.h"

namespace hagane::onnx {

/// The graph in ops that ONNX has a counterpart of at that opset, as far as that is possible. Composites that it has
/// stay whole. Regions are left as they are.
ir::Graph legalize(const ir::Graph& graph, int opset);

/// The name of the ONNX op that takes the node's operands as they are, with no attribute but `alpha`, or nothing.
std::string_view plain_counterpart(ir::Op op, DType dtype, int opset);

}  // namespace hagane::onnx
