#include "codegen/lower/blocks/elements.h"

#include "codegen/lower/pointwise.h"
#include "codegen/lower/schedule.h"
#include "ir/callee.h"
#include "passes/fusion/view_index.h"

namespace hagane::codegen {
namespace {

using ir::Expr;
using ir::NodeId;
using ir::Op;
using ir::Position;
using ir::loop::Value;
namespace attr = ir::attr;

// Past these an index is computed as any other integer is, which is slower but cannot blow up.
constexpr int kMostIndexDepth = 12;
constexpr size_t kMostProductTerms = 16;
constexpr int64_t kLargestIndexConstant = int64_t{1} << 40;

std::optional<Expr> combine_indices(Op op, const Expr& a, const Expr& b) {
  if (op == Op::Add) return a + b;
  if (op == Op::Sub) return a - b;
  if (op == Op::Mul) {
    const bool is_small = (a.monomials().size() + 1) * (b.monomials().size() + 1) <= kMostProductTerms;
    return is_small && (!a.has_variables() || !b.has_variables()) ? std::optional(a * b) : std::nullopt;
  }
  if (b.has_variables() || !prove_le(0, a) || !prove_le(1, b)) return std::nullopt;
  return op == Op::Div ? floor_div(a, b) : mod(a, b);
}

}  // namespace

std::optional<Expr> BlockElements::as_index(ir::Value value, const Position& position, int depth) {
  const ir::Node& node = program_.body.producer(value);
  if (node.types[0].dtype != DType::Int64 || depth > kMostIndexDepth) return std::nullopt;
  if (info(node.op).kind == ir::OpKind::View)
    return as_index(node.operands[0], passes::look_through(program_.body, node, position), depth);
  switch (node.op) {
    case Op::Input: return program_.ids[program_.staging.memory[value.node]];
    case Op::Iota: return position[node.attributes[attr::kAxis]];
    case Op::Size: return node.attributes[attr::kSize];
    case Op::Constant: {
      const int64_t number = node.attributes[attr::kValue].integer();
      return -kLargestIndexConstant < number && number < kLargestIndexConstant ? std::optional<Expr>(number)
                                                                               : std::nullopt;
    }
    case Op::Add:
    case Op::Sub:
    case Op::Mul:
    case Op::Div:
    case Op::Rem: {
      const std::optional<Expr> a = as_index(node.operands[0], position, depth + 1);
      const std::optional<Expr> b = a ? as_index(node.operands[1], position, depth + 1) : std::nullopt;
      try {
        return b ? combine_indices(node.op, *a, *b) : std::nullopt;
      } catch (const Error&) {
        return std::nullopt;  // it overflows, where the user's integers wrap
      }
    }
    default: return std::nullopt;
  }
}

std::optional<Expr> BlockElements::step_of(const Expr& index) const {
  return lanes_ == 1 ? Expr(0) : stride_of(index, lane_.as_atom()->id);
}

/// The usual mask, `offsets < n`, becomes one comparison of narrow lanes with a scalar.
Value BlockElements::is_positive(const Expr& index) {
  if (prove_le(1, index) || prove_le(index, 0)) return emit_.constant({DType::Bool, prove_le(1, index)});
  if (step_of(index) != Expr(-1)) return emit_.apply(Op::Lt, {emit_.evaluate(0), emit_.evaluate(index)});
  const Value count = emit_.cast(emit_.evaluate(min(max(index + lane_, 0), lanes_)), DType::Int32);
  return emit_.apply(Op::Lt, {emit_.ramp(DType::Int32, lanes_), count});
}

Value BlockElements::both(Value a, Value b) {
  if (a && emit_.literal(a) == ir::Literal(DType::Bool, true)) a = {};
  return a && b ? emit_.apply(Op::And, {a, b}) : a ? a : b;
}

Value BlockElements::at(ir::Value value, const Position& position) {
  for (const auto& [place, known] : known_[value.node]) {
    if (place == position) return known;
  }
  Value element;
  if (const auto held = program_.held.find(value.node); held == program_.held.end()) {
    element = compute(value.node, position);
  } else if (held->second.scalar) {
    element = held->second.scalar;
  } else {
    const Expr place = flatten(position, program_.body.type(value).shape);
    const std::optional<Expr> step = step_of(place);
    const int lanes = step == Expr(0) ? 1 : lanes_;  // the first lane is always active
    element = emit_.load(held->second.scratch, step == Expr(1) ? place - lane_ : place, lanes,
                         lanes == lanes_ ? active_ : Value());
  }
  known_[value.node].emplace_back(position, element);
  return element;
}

Value BlockElements::compute(NodeId id, const Position& position) {
  const ir::Node& node = program_.body[id];
  if (node.op == Op::Constant) return emit_.constant(node.attributes[attr::kValue]);
  if (const std::optional<Expr> index = as_index({id}, position)) return emit_.evaluate(*index);
  if (info(node.op).kind == ir::OpKind::View)
    return at(node.operands[0], passes::look_through(program_.body, node, position));
  if (node.op == Op::Lt || node.op == Op::Le) {
    const std::optional<Expr> a = as_index(node.operands[0], position);
    const std::optional<Expr> b = as_index(node.operands[1], position);
    if (a && b) return is_positive(*b - *a + (node.op == Op::Le ? 1 : 0));
  }
  if (node.op == Op::Load) {
    const auto [memory, index, mask] = checked_access(id, position);
    const Value loaded = emit_.load(memory, index, lanes_, mask);
    return mask ? emit_.apply(Op::Select, {mask, loaded, at(node.operands[3], position)}) : loaded;
  }
  std::vector<Value> operands;
  for (const ir::Value operand : node.operands) operands.push_back(at(operand, position));
  if (!node.origin.file.empty()) emit_.set_origin(node.origin);
  if (is_checked(node)) {
    const Value is_zero = emit_.apply(Op::Eq, {operands[1], emit_.constant({node.types[0].dtype, 0})});
    fail_if(id, both(is_zero, active_), emit_.evaluate(0), emit_.evaluate(0));
  }
  return lower_pointwise(emit_, node.op, node.types[0].dtype, operands);
}

void BlockElements::fail_if(NodeId id, Value failed, Value value, Value bound) {
  emit_.fail_if(failed ? failed : emit_.constant({DType::Bool, true}), program_.checks.at(id), value, bound);
}

ir::loop::Memory BlockElements::memory_of(NodeId id) const {
  return emit_.buffer(program_.buffers[program_.staging.memory[id] - ir::kGridAxes]);
}

BlockElements::Access BlockElements::checked_access(NodeId id, const Position& position) {
  const ir::Node& node = program_.body[id];
  const Expr& size = program_.body.type(node.operands[0]).shape[0];
  const ir::loop::Memory memory = memory_of(id);
  const Value mask = both(at(node.operands[2], position), active_);
  const auto check = [&](Value index) {
    const Value bound = emit_.evaluate(size);
    fail_if(id, both(emit_.apply_unsigned(Op::Le, bound, index), mask), index, bound);
  };

  const std::optional<Expr> index = as_index(node.operands[1], position);
  if (index && lanes_ > 1 && step_of(*index) == Expr(1)) {
    // Lanes that lie side by side are checked one by one only near the ends of the memory.
    const Expr first = *index - lane_;
    emit_.if_less(min(first, size - first - lanes_), 0, [&] { check(emit_.evaluate(*index)); });
    return {memory, first, mask};
  }
  const Value lanes = emit_.splat(at(node.operands[1], position), lanes_);
  if (!index || !prove_le(0, *index) || !prove_lt(*index, size)) check(lanes);
  return {memory, emit_.variable(lanes, size), mask};
}

void BlockElements::store(NodeId id, const Position& position) {
  const Value value = emit_.splat(at(program_.body[id].operands[3], position), lanes_);
  const auto [memory, index, mask] = checked_access(id, position);
  emit_.store(memory, index, value, mask);
}

void BlockElements::hold(ir::loop::Memory scratch, const Expr& place, Value value) {
  emit_.store(scratch, lanes_ == 1 ? place : place - lane_, emit_.splat(value, lanes_), active_);
}

void BlockElements::prefetch_for_next_program(const ir::Shape& shape, const Position& position) {
  const ir::Atom* number = program_.number.as_atom();
  for (NodeId id = 0; number != nullptr && id < program_.body.size(); ++id) {
    const ir::Node& node = program_.body[id];
    if (info(node.op).kind != ir::OpKind::Call || program_.body.type(node.operands[1]).shape != shape) continue;
    const std::optional<Expr> index = as_index(node.operands[1], position);
    const std::optional<Expr> ahead = index ? stride_of(*index, number->id) : std::nullopt;
    if (!ahead || *ahead == 0 || step_of(*index) != Expr(1)) continue;
    for (int lane = 0; lane < lanes_; lane += kLineBytes / element_size(node.types[0].dtype))
      emit_.prefetch(memory_of(id), *index - lane_ + *ahead + lane);
  }
}

}  // namespace hagane::codegen
