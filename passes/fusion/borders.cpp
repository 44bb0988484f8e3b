#include "passes/fusion/borders.h"

#include <algorithm>

#include "ir/rewrite.h"
#include "passes/fusion/view_index.h"

namespace hagane::passes {

using ir::Op;

std::optional<ir::Position> inside_border(const ir::Graph& graph, const ir::Node& node) {
  if (node.op != Op::Overwrite || graph.producer(node.operands[0]).op != Op::Constant) return std::nullopt;
  const ir::Shape& frame = node.types[0].shape;
  const ir::Shape& sizes = graph.type(node.operands[1]).shape;
  const ir::Expr& offset = node.attributes[ir::attr::kOffset];
  if (node.attributes[ir::attr::kStrides] != ir::row_major_strides(frame)) return std::nullopt;
  ir::Position start = ir::unflatten(offset, frame);
  for (size_t axis = 0; axis < frame.size(); ++axis) {
    const bool is_bounded = sizes[axis].is_constant() && sizes[axis] != 0 && start[axis].is_constant();
    if (!prove_le(start[axis] + sizes[axis], frame[axis]) || (sizes[axis] != frame[axis] && !is_bounded))
      return std::nullopt;
  }
  return ir::flatten(start, frame) == offset ? std::optional(std::move(start)) : std::nullopt;
}

std::vector<bool> find_borders(const ir::Graph& graph) {
  std::vector<bool> borders(graph.size());
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    const ir::Node& node = graph[id];
    borders[id] = inside_border(graph, node).has_value();
    for (const ir::Value operand : node.operands) {
      borders[operand.node] =
          borders[operand.node] && node.op == Op::Strided &&
          std::ranges::all_of(look_through(graph, node, ir::any_position(node.types[0].shape)), is_affine);
    }
  }
  for (const ir::Value root : roots_of(graph)) borders[root.node] = false;
  return borders;
}

}  // namespace hagane::passes
