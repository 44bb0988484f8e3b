#pragma once

#include <compare>
#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "ir/op.h"

namespace hagane::ir {

using NodeId = int32_t;

/// One result of a node.
struct Value {
  NodeId node = -1;
  int32_t result = 0;

  explicit operator bool() const { return node >= 0; }
  auto operator<=>(const Value&) const = default;
};

struct Node {
  Op op;
  std::vector<Value> operands;
  Attributes attributes;
  std::vector<TensorType> types;  // one for each result
  Origin origin;
};

/// A named input or output.
struct Port {
  std::string name;
  Value value;
};

/// After the graph has run, the memory of input number `input` holds `value`, which has the input's type.
struct Update {
  int input;
  Value value;
};

/// What `Expr::symbol(i)` stands for.
struct Symbol {
  std::string name;
  int64_t hint = 64;  // a typical value: heuristics may use it, correctness may not
};

/// A pure function in SSA form, with its nodes in an order in which they can run. Nodes are only ever appended, and
/// references to them stay valid: a pass builds a new graph.
///
/// Inputs and outputs are dense and row-major, and each output gets memory of its own. Inputs that are updated
/// overlap no other input.
class Graph {
 public:
  std::vector<Symbol> symbols;
  std::vector<Port> outputs;
  std::vector<Update> updates;

  Value add_input(std::string name, const TensorType& type, const Origin& origin = {});

  /// Appends a node, checked by `infer_types`, and gives its first result.
  Value add(Op op, std::vector<Value> operands, Attributes attributes = {}, const Origin& origin = {});

  /// Appends a node whose types are already known, as when copying it from another graph.
  Value append(Node node);

  const std::vector<Port>& inputs() const { return inputs_; }
  NodeId size() const { return static_cast<NodeId>(nodes_.size()); }
  const Node& operator[](NodeId id) const { return nodes_[id]; }
  const Node& producer(Value value) const { return nodes_[value.node]; }
  const TensorType& type(Value value) const { return nodes_[value.node].types[value.result]; }

  std::vector<int64_t> size_hints() const;
  std::vector<std::string> symbol_names() const;

 private:
  std::deque<Node> nodes_;
  std::vector<Port> inputs_;
};

}  // namespace hagane::ir
