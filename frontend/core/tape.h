#pragma once

// What `backward` walks. The tape is kept apart from the recorded nodes, because a node forgets its operands once it
// is computed, and because `detach`, no-grad mode and in-place ops give equal values different histories.

#include "frontend/core/node.h"

namespace hagane::detail {

struct Base;
class TapeNode;

/// Where the gradient of a value goes: to one result of a tape node.
struct Edge {
  std::shared_ptr<TapeNode> node;
  int result = 0;

  explicit operator bool() const { return node != nullptr; }
  bool operator==(const Edge&) const = default;
};

/// A value, with an edge if it requires grad.
struct Variable {
  Value value;
  Edge edge;

  const ir::TensorType& type() const { return value.type(); }
};

class TapeNode : public std::enable_shared_from_this<TapeNode> {
 public:
  TapeNode(std::vector<Edge> inputs, int results);
  virtual ~TapeNode();
  TapeNode(const TapeNode&) = delete;
  TapeNode& operator=(const TapeNode&) = delete;

  /// From the gradient at each result to that at each input. A null Value is a gradient of zero. In grad mode the
  /// work goes on the tape in turn.
  virtual std::vector<Variable> backward(std::vector<Variable> gradients) = 0;
  /// Drops the values saved for `backward`, if there are any.
  virtual void release() {}
  /// Whether `release` has left it unable to run.
  virtual bool is_spent() const { return false; }
  virtual void simplify_sizes() {}

  std::vector<Edge> inputs;
  int results;
  uint64_t serial;
};

/// Where gradients end: at a leaf, or at an input of a trace. Given an input, it passes them on instead.
class Sink : public TapeNode {
 public:
  explicit Sink(std::weak_ptr<Base> base) : TapeNode({}, 1), base(std::move(base)) {}
  std::vector<Variable> backward(std::vector<Variable> gradients) override { return gradients; }

  std::weak_ptr<Base> base;
};

std::vector<Value> values_of(const std::vector<Variable>& variables);
/// All results of a node. If it is `taped`, the floating-point ones have edges.
std::vector<Variable> results_of(const Value& first, const std::shared_ptr<TapeNode>& taped);
/// The results of a new node, which goes on the tape if grad mode is on and one of its operands has an edge.
std::vector<Variable> put_on_tape(const Value& first, const std::vector<Variable>& operands);

/// Records an op, and puts it on the tape.
std::vector<Variable> apply_all(ir::Op op, const std::vector<Variable>& operands, const ir::Attributes& attributes);
Variable apply(ir::Op op, const std::vector<Variable>& operands, const ir::Attributes& attributes = {});
/// For a copy of `x`, whose gradient has to be told apart from that of `x`.
Variable with_own_edge(const Variable& x);

/// Every tape node that a gradient at one of `edges` would reach.
std::vector<TapeNode*> reachable_nodes(std::span<const Edge> edges);
/// The same, each after all of its users, and otherwise the newest first.
std::vector<TapeNode*> backward_order(std::span<const Edge> edges);
/// The node as a Sink if gradients end there, or null.
Sink* as_sink(TapeNode& node);

struct SinkGradient {
  Sink* sink;
  Value gradient;
};

/// Records the backward pass from `gradients` at `edges`, and gives what arrives at each sink.
std::vector<SinkGradient> propagate(std::span<const Edge> edges, const std::vector<Value>& gradients,
                                    bool retain_graph);
/// Records only the part of it that leads to `targets`, and gives what arrives at each of those.
std::vector<Variable> propagate_to(std::span<const Edge> targets, std::span<const Edge> edges,
                                   std::vector<Variable> gradients, bool retain_graph);

}  // namespace hagane::detail
