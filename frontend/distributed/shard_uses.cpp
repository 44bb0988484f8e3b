#include "frontend/distributed/shard_uses.h"

namespace hagane::detail {
namespace {

using ir::Op;

bool keeps_elements_apart(Op op) {
  return ir::is_pointwise(op) || op == Op::Relu || op == Op::Softplus || op == Op::Reshape || op == Op::Permute ||
         op == Op::Barrier || op == Op::Concat;
}

/// In those of its operands that have an edge.
bool is_linear(Op op, std::span<const Edge> operands) {
  if (op == Op::Mul) return !operands[0] || !operands[1];
  if (op == Op::Div) return !operands[1];
  return ir::info(op).kind == ir::OpKind::View || op == Op::Add || op == Op::Sub || op == Op::Neg || op == Op::Cast ||
         op == Op::Select || op == Op::Sum || op == Op::Mean || op == Op::Concat || op == Op::Overwrite;
}

}  // namespace

std::optional<Part> part_of_result(const Node& node, std::span<const Edge> operands) {
  const auto has = [&](Part part) {
    return std::ranges::any_of(operands, [&](const Edge& edge) { return edge && edge.node->part == part; });
  };
  if (!has(Part::Shard)) {
    if (!has(Part::PartialSum)) return Part::Whole;
    return is_linear(node.op, operands) ? std::optional(Part::PartialSum) : std::nullopt;
  }
  if (has(Part::Whole) || has(Part::PartialSum)) return std::nullopt;
  if (node.op == Op::Sum) return Part::PartialSum;
  return keeps_elements_apart(node.op) ? std::optional(Part::Shard) : std::nullopt;
}

}  // namespace hagane::detail
