#include "frontend/core/node.h"

#include <atomic>

#include "frontend/compile/trace.h"
#include "frontend/core/context.h"
#include "frontend/core/dismantle.h"
#include "frontend/core/symbols.h"

namespace hagane::detail {
namespace {

std::vector<ir::TensorType> types_of(const std::vector<Value>& values) {
  std::vector<ir::TensorType> types;
  types.reserve(values.size());
  for (const Value& value : values) types.push_back(value.type());
  return types;
}

std::shared_ptr<Node> new_node(std::vector<ir::TensorType> types) {
  static std::atomic<uint64_t> count = 0;
  auto node = std::make_shared<Node>();
  node->types = std::move(types);
  node->serial = count.fetch_add(1, std::memory_order_relaxed);
  node->region = context().region;
  return node;
}

}  // namespace

Node::~Node() { dismantle(std::move(operands), &Node::operands); }

void Node::inherit(const Node& operand) {
  reads_exposed |= operand.reads_exposed;
  if (device.is_cpu()) device = operand.device;
}

Value make_node(ir::Op op, std::vector<Value> operands, const ir::Attributes& attributes) {
  ir::Attributes current = context().symbols != nullptr ? attributes.with_sizes(simplified_size) : attributes;
  auto types = ir::infer_types(op, types_of(operands), current, current_origin());
  return make_node(op, std::move(operands), std::move(current), std::move(types), current_origin());
}

Value make_node(ir::Op op, std::vector<Value> operands, ir::Attributes attributes, std::vector<ir::TensorType> types,
                const ir::Origin& origin) {
  auto node = new_node(std::move(types));
  node->op = op;
  node->operands = std::move(operands);
  node->attributes = std::move(attributes);
  node->origin = origin;
  for (const Value& operand : node->operands) node->inherit(*operand.node);

  Context& current = context();
  if (current.trace != nullptr) {
    current.trace->adopt(node);
  } else {
    ++current.pending_work;
  }
  return {std::move(node)};
}

Value make_constant(const ir::Literal& value, const ir::Shape& shape) {
  return make_node(ir::Op::Constant, {}, {ir::attr::kShape(shape), ir::attr::kValue(value)});
}

Value make_leaf(ir::TensorType type, std::shared_ptr<Memory> memory) {
  auto node = new_node({std::move(type)});
  node->reads_exposed = memory->exposed();
  node->device = memory->device();
  node->memories.push_back(std::move(memory));
  return {std::move(node)};
}

Value make_scalar_leaf(const ir::Literal& value) {
  auto memory = std::make_shared<Memory>(Device(), element_size(value.dtype()));
  value.store(memory->data());
  return make_leaf({value.dtype(), {}}, std::move(memory));
}

Value make_placeholder(const ir::TensorType& type) {
  return make_node(ir::Op::Input, {}, {ir::attr::kDType(type.dtype), ir::attr::kShape(type.shape)});
}

void replace_placeholder(const Value& placeholder, const Value& value) {
  ir::ensure(placeholder.type() == value.type(), "a placeholder is replaced by a value of another type");
  Node& node = *placeholder.node;
  node.op = ir::Op::Reshape;
  node.attributes = {ir::attr::kShape(value.type().shape)};
  node.operands = {value};
  node.inherit(*value.node);
}

void simplify_sizes(ir::Attributes& attributes, std::vector<ir::TensorType>& types) {
  attributes = attributes.with_sizes(simplified_size);
  for (ir::TensorType& type : types) type.shape = simplified_shape(type.shape);
}

bool can_fail(ir::Op op, std::span<const ir::TensorType> operands) {
  if (op == ir::Op::Gather || op == ir::Op::Scatter || op == ir::Op::Call) return true;
  if (op == ir::Op::Uniform || op == ir::Op::Normal) return false;
  if (op != ir::Op::Div && op != ir::Op::Rem && ir::info(op).kind != ir::OpKind::Composite) return false;
  return std::ranges::any_of(operands, ir::is_integer, &ir::TensorType::dtype);
}

bool can_fail(const Node& node) { return !node.is_leaf() && can_fail(node.op, types_of(node.operands)); }

ir::TensorType at_symbols(ir::TensorType type, std::span<const int64_t> symbols) {
  for (ir::Expr& size : type.shape) size = ir::evaluate(size, symbols);
  return type;
}

int64_t concrete_bytes(const ir::TensorType& type) { return ir::evaluate(ir::byte_count(type), {}); }

}  // namespace hagane::detail
