#pragma once

// The recorded graph. Nodes are immutable values, shared by counting references, so what no tensor can reach any more
// is never computed. Lazy evaluation and tracing both record these, and turn them into an ir::Graph when they need one.

#include <memory>
#include <vector>

#include "frontend/core/memory.h"
#include "ir/op.h"

namespace hagane::detail {

struct Node;

/// One result of a node.
struct Value {
  std::shared_ptr<Node> node;
  int result = 0;

  explicit operator bool() const { return node != nullptr; }
  bool operator==(const Value&) const = default;
  const ir::TensorType& type() const;
  const std::shared_ptr<Memory>& memory() const;
};

struct Node {
  ir::Op op = ir::Op::Input;
  std::vector<Value> operands;
  ir::Attributes attributes;
  std::vector<ir::TensorType> types;
  ir::Origin origin;
  uint64_t serial = 0;  // the order of creation
  uint64_t region = 0;  // see enclosure.h

  /// One for each result once they are computed, at which point the operands are dropped.
  std::vector<std::shared_ptr<Memory>> memories;
  bool reads_exposed = false;
  bool is_kept = false;  // a checkpoint starts from it, so a flush stores it however cheap it is
  /// A GPU that it reads from, if there is one. A node can be computed on any device, but that one copies the least.
  Device device;

  Node() = default;
  ~Node();
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;

  /// Takes over what has to be known of the memory that an operand reads.
  void inherit(const Node& operand);

  bool is_computed() const { return !memories.empty(); }
  /// Computed, or a placeholder for an input of a trace.
  bool is_leaf() const { return is_computed() || op == ir::Op::Input; }
};

inline const ir::TensorType& Value::type() const { return node->types[result]; }
inline const std::shared_ptr<Memory>& Value::memory() const { return node->memories[result]; }

/// Records an op, checked by its type rule, and gives its first result.
Value make_node(ir::Op op, std::vector<Value> operands, const ir::Attributes& attributes = {});
/// Records an op whose types are known.
Value make_node(ir::Op op, std::vector<Value> operands, ir::Attributes attributes, std::vector<ir::TensorType> types,
                const ir::Origin& origin);

Value make_constant(const ir::Literal& value, const ir::Shape& shape = {});
Value make_leaf(ir::TensorType type, std::shared_ptr<Memory> memory);
/// A computed value of no dimensions. Unlike a constant, it is never compiled into a program.
Value make_scalar_leaf(const ir::Literal& value);
Value make_placeholder(const ir::TensorType& type);

/// Makes everything that reads `placeholder` read `value`, which has its type.
void replace_placeholder(const Value& placeholder, const Value& value);

/// Brings the sizes in a node's attributes and types up to date with what has been learned about the symbols.
void simplify_sizes(ir::Attributes& attributes, std::vector<ir::TensorType>& types);

/// Whether running it can report an error, such as an index out of range.
bool can_fail(ir::Op op, std::span<const ir::TensorType> operands);
bool can_fail(const Node& node);

ir::TensorType at_symbols(ir::TensorType type, std::span<const int64_t> symbols);
/// The bytes of a type without symbols.
int64_t concrete_bytes(const ir::TensorType& type);

}  // namespace hagane::detail
