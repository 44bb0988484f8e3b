#include "passes/fusion/view_index.h"

#include <algorithm>

namespace hagane::passes {
namespace {

using ir::Expr;
using ir::Op;
using ir::Position;
using ir::Shape;
namespace attr = ir::attr;

/// Axes that both shapes start or end with keep their index, so only those between them cost divisions.
Position look_through_reshape(const Shape& from, const Shape& to, const Position& position) {
  const auto head = std::ranges::mismatch(from, to).in1 - from.begin();
  const auto tail =
      std::mismatch(from.rbegin(), from.rend() - head, to.rbegin(), to.rend() - head).first - from.rbegin();
  const auto middle = [&](const Shape& all) { return Shape(all.begin() + head, all.end() - tail); };
  Position result = unflatten(flatten(middle(position), middle(to)), middle(from));
  result.insert(result.begin(), position.begin(), position.begin() + head);
  result.insert(result.end(), position.end() - tail, position.end());
  return result;
}

}  // namespace

Position look_through(const ir::Graph& graph, const ir::Node& view, const Position& position) {
  const Shape& from = graph.type(view.operands[0]).shape;
  Position result = position;
  switch (view.op) {
    case Op::Reshape: return look_through_reshape(from, view.types[0].shape, position);
    case Op::Strided:
      return unflatten(view.attributes[attr::kOffset] + dot(position, view.attributes[attr::kStrides]), from);
    case Op::Permute:
      for (size_t axis = 0; axis < from.size(); ++axis) result[view.attributes[attr::kAxes][axis]] = position[axis];
      return result;
    case Op::Broadcast:
      for (size_t axis = 0; axis < from.size(); ++axis) result[axis] = from[axis] == 1 ? 0 : position[axis];
      return result;
    case Op::Slice: {
      Expr& index = result[view.attributes[attr::kAxis]];
      index = view.attributes[attr::kStart] + index * view.attributes[attr::kStep];
      return result;
    }
    default: return result;
  }
}

bool is_affine(const Expr& index) {
  return std::ranges::all_of(index.monomials(), [](const ir::Monomial& monomial) {
    return std::ranges::all_of(monomial.factors,
                               [](const auto& atom) { return atom->is_leaf() || !atom->has_variables; });
  });
}

ir::NodeId under_reshapes(const ir::Graph& graph, ir::Value value) {
  while (graph.producer(value).op == Op::Reshape) value = graph.producer(value).operands[0];
  return value.node;
}

}  // namespace hagane::passes
