#pragma once

// What `backward` walks. The tape is kept apart from the recorded nodes, because a node forgets its operands once it
// is computed, and because `detach`, no-grad mode and in-place ops give equal values different histories.

#include <functional>

#include "frontend/core/node.h"
#include "frontend/core/version.h"

namespace hagane::detail {

struct Base;
struct Hooks;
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

/// May change what a tape node refers to beside its inputs.
struct TapeVisitor {
  std::function<void(Value&)> value = [](Value&) {};
  std::function<void(Edge&)> edge = [](Edge&) {};
  std::function<ir::Expr(const ir::Expr&)> size = [](const ir::Expr& same) { return same; };

  void type(ir::TensorType& visited) const { std::ranges::transform(visited.shape, visited.shape.begin(), size); }
};

/// What the ranks of a job have of a wrapped model's parameter.
enum class Spread : uint8_t { Nothing, Copies, Shards };

class TapeNode : public std::enable_shared_from_this<TapeNode> {
 public:
  TapeNode(std::vector<Edge> inputs, int results);
  virtual ~TapeNode();
  TapeNode& operator=(const TapeNode&) = delete;

  /// From the gradient at each result to that at each input. A null Value is a gradient of zero. In grad mode the
  /// work goes on the tape in turn.
  virtual std::vector<Variable> backward(std::vector<Variable> gradients) = 0;
  /// Drops the values saved for `backward`, if there are any.
  virtual void release() {}
  /// Whether `release` has left it unable to run.
  virtual bool is_spent() const { return false; }
  /// "MulBackward0", after the user's op.
  virtual std::string name() const;
  /// Whether what it gives a shard is this rank's part of the gradient that all ranks have averaged.
  virtual bool serves_shards() const { return false; }

  // A node that can be part of a trace has these. Its copy refers to the same things, until it is visited.
  virtual void visit(const TapeVisitor& /*visitor*/) {}
  virtual std::shared_ptr<TapeNode> clone() const;

  std::vector<Edge> inputs;
  int results;
  uint64_t serial;
  ir::Origin origin;
  uint64_t op;  // that of the user's which it is part of
  uint64_t region;
  std::shared_ptr<const Hooks> hooks;
  Spread spread = Spread::Nothing;  // of the leaf whose sink it is

 protected:
  TapeNode(const TapeNode& other);
};

/// Lets this thread's trace, if it has one, know of a new node.
void adopt_into_trace(const std::shared_ptr<TapeNode>& node);

template <class T, class... Arguments>
std::shared_ptr<T> make_tape_node(Arguments&&... arguments) {
  auto node = std::make_shared<T>(std::forward<Arguments>(arguments)...);
  adopt_into_trace(node);
  return node;
}

/// Throws, for a node that cannot hand on its gradient. In the backward pass that a trace records in advance, the
/// error is kept until a gradient really comes.
void refuse_gradient(const TapeNode& node, std::string_view why);
/// Says that the node's derivative reads what it has saved, which must not have been overwritten.
void require_unchanged(const TapeNode& node, const Watch& watch);
/// A node that refuses every gradient. `why` is interned.
std::shared_ptr<TapeNode> without_derivative(std::vector<Edge> inputs, int results, std::string_view why);

/// Where gradients end: at a leaf, or at an input of a trace. Given an input, it passes them on instead.
class Sink : public TapeNode {
 public:
  explicit Sink(std::weak_ptr<Base> base) : TapeNode({}, 1), base(std::move(base)) {}
  std::vector<Variable> backward(std::vector<Variable> gradients) override { return gradients; }
  std::string name() const override { return "AccumulateGrad"; }
  bool serves_shards() const override { return true; }
  std::shared_ptr<TapeNode> clone() const override { return std::make_shared<Sink>(*this); }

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

/// Every tape node that a gradient at one of `edges` would reach. Given a region, the first nodes outside it are last.
std::vector<TapeNode*> reachable_nodes(std::span<const Edge> edges, uint64_t region = 0);
/// The node as a Sink if gradients end there, or null.
Sink* as_sink(TapeNode& node);

struct SinkGradient {
  Sink* sink;
  Variable gradient;
};

/// Records the backward pass from `gradients` at `edges`, and gives what arrives at each sink.
std::vector<SinkGradient> propagate(std::span<const Edge> edges, std::vector<Variable> gradients, bool retain_graph);
/// Records only the part of it that leads to `targets`, and gives what arrives at each of those. Given a region, it
/// stays within that.
std::vector<Variable> propagate_to(std::span<const Edge> targets, std::span<const Edge> edges,
                                   std::vector<Variable> gradients, bool retain_graph, uint64_t region = 0);

}  // namespace hagane::detail
