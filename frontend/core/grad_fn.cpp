// The tape as the user sees it: one node for each of their ops.

#include <hagane/autograd.h>

#include <unordered_set>

#include "frontend/compile/trace.h"
#include "frontend/core/grads.h"

namespace hagane {
namespace {

using detail::Edge;
using detail::TapeNode;

/// Past the sinks that a graph break has left behind.
Edge visible(Edge edge) {
  while (edge && !edge.node->inputs.empty() && dynamic_cast<detail::Sink*>(edge.node.get()) != nullptr)
    edge = Edge(edge.node->inputs.front());
  return edge;
}

/// The edges that leave the op of which `last` is the last node, in the order of the operands.
std::vector<Edge> edges_of_op(const TapeNode& last) {
  std::vector<Edge> found;
  std::unordered_set<const TapeNode*> seen;
  std::vector<Edge> ahead(last.inputs.rbegin(), last.inputs.rend());
  while (!ahead.empty()) {
    const Edge edge = visible(ahead.back());
    ahead.pop_back();
    if (!edge || edge.node->op != last.op || as_sink(*edge.node) != nullptr) {
      found.push_back(edge);
    } else if (seen.insert(edge.node.get()).second) {
      std::copy_if(edge.node->inputs.rbegin(), edge.node->inputs.rend(), std::back_inserter(ahead),
                   [](const Edge& input) { return bool(input); });
    }
  }
  return found;
}

const TapeNode& existing(const std::shared_ptr<TapeNode>& node) {
  if (!node) detail::fail("the node is null, as that of a leaf is");
  return *node;
}

}  // namespace

autograd::Node::Node(std::shared_ptr<TapeNode> node) : node_(std::move(node)) {}

std::string autograd::Node::name() const {
  const detail::OpScope scope("grad_fn", Location());
  return existing(node_).name();
}

std::vector<std::pair<autograd::Node, int>> autograd::Node::next_functions() const {
  const detail::OpScope scope("grad_fn", Location());
  for (const Edge& edge : edges_of_op(existing(node_))) {
    const detail::Sink* sink = edge ? as_sink(*edge.node) : nullptr;
    if (detail::Trace* trace = detail::context().trace; sink != nullptr && trace && trace->has_earlier_history(*sink))
      detail::break_graph("the history of a tensor from outside is looked at");
  }
  std::vector<std::pair<Node, int>> next;
  for (const Edge& edge : edges_of_op(*node_)) next.emplace_back(Node(edge.node), edge.result);
  return next;
}

autograd::Node Tensor::grad_fn(Location where) const {
  const detail::OpScope scope("grad_fn", where);
  if (is_leaf()) return {};
  const detail::Trace* trace = detail::context().trace;
  if (trace != nullptr && trace->is_input(detail::impl_of(*this)))
    detail::break_graph("the history of a tensor from outside is looked at");
  const detail::ScopedValue taping(detail::context().grad_enabled, true);
  return autograd::Node(visible(read(detail::impl_of(*this)).edge).node);
}

}  // namespace hagane
