#include "ir/constraint.h"

#include <algorithm>

namespace hagane::ir {
namespace {

using Relation = Constraint::Relation;

class Bounds {
 public:
  std::vector<Constraint> of(const Graph& graph) && {
    for (NodeId id = 0; id < graph.size(); ++id) {
      for (const Expr& size : graph[id].types[0].shape) at_most(0, size);
      if (!graph[id].operands.empty()) add_view(graph, graph[id]);
    }
    return std::move(constraints_);
  }

 private:
  void at_most(const Expr& low, const Expr& high) { add_constraint(constraints_, {low, Relation::LessOrEqual, high}); }

  void add_view(const Graph& graph, const Node& node) {
    const Attributes& attributes = node.attributes;
    const Shape& base = graph.type(node.operands[0]).shape;
    if (node.op == Op::Slice) {
      inside(attributes[attr::kStart], {attributes[attr::kSize]}, {attributes[attr::kStep]},
             base[attributes[attr::kAxis]]);
    } else if (node.op == Op::Strided || node.op == Op::Overwrite) {
      const Shape& shape = node.op == Op::Strided ? attributes[attr::kShape] : graph.type(node.operands[1]).shape;
      inside(attributes[attr::kOffset], shape, attributes[attr::kStrides], element_count(base));
    } else if (node.op == Op::Sort) {
      at_most(attributes[attr::kSize], base[attributes[attr::kAxis]]);
    }
  }

  void inside(const Expr& offset, const Shape& shape, const Shape& strides, const Expr& extent) {
    Expr first = offset;
    Expr end = offset + 1;
    Expr is_filled = 1;  // an empty view may lie anywhere
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      first += (shape[axis] - 1) * min(strides[axis], 0);
      end += (shape[axis] - 1) * max(strides[axis], 0);
      is_filled = min(is_filled, shape[axis]);
    }
    if (!prove_le(0, first)) at_most(0, first * is_filled);
    if (!prove_le(end, extent)) at_most(end * is_filled, extent);
  }

  std::vector<Constraint> constraints_;
};

}  // namespace

bool Constraint::holds(std::span<const int64_t> symbols) const {
  const int64_t a = evaluate(left, symbols);
  const int64_t b = evaluate(right, symbols);
  return relation == Relation::LessOrEqual ? a <= b : (a == b) == (relation == Relation::Equal);
}

bool Constraint::is_proved() const {
  if (relation == Relation::Equal) return left == right;
  return relation == Relation::LessOrEqual ? prove_le(left, right) : prove_lt(left, right) || prove_lt(right, left);
}

std::string to_string(const Constraint& constraint, std::span<const std::string> symbol_names) {
  const auto& [left, relation, right] = constraint;
  const char* const sign = relation == Relation::Equal ? "==" : relation == Relation::NotEqual ? "!=" : "<=";
  return fmt::format("{} {} {}", to_string(left, symbol_names), sign, to_string(right, symbol_names));
}

void add_constraint(std::vector<Constraint>& constraints, const Constraint& constraint) {
  if (std::ranges::count(constraints, constraint) == 0 && !constraint.is_proved()) constraints.push_back(constraint);
}

std::vector<Constraint> bounds_of_views(const Graph& graph) { return Bounds().of(graph); }

}  // namespace hagane::ir
