#include "passes/freezing/fixed_values.h"

#include <algorithm>

namespace hagane::passes {
namespace {

bool has_symbols(const ir::Node& node) {
  bool found = !std::ranges::all_of(node.types[0].shape, &ir::Expr::is_constant);
  node.attributes.with_sizes([&](const ir::Expr& size) {
    found = found || !size.is_constant();
    return size;
  });
  return found;
}

}  // namespace

bool FixedValues::contains(const ir::Graph& graph, ir::Value value) {
  const auto is_fixed = [&](ir::Value operand) -> bool { return fixed_[operand.node]; };
  while (std::ssize(fixed_) <= value.node) {
    const ir::Node& node = graph[static_cast<ir::NodeId>(fixed_.size())];
    fixed_.push_back(node.op == ir::Op::Input ? frozen_.contains(inputs_seen_++)
                                              : std::ranges::all_of(node.operands, is_fixed) && !has_symbols(node));
  }
  return is_fixed(value);
}

}  // namespace hagane::passes
