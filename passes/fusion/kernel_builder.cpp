#include "passes/fusion/kernel_builder.h"

#include <tuple>

namespace hagane::passes {
namespace {

using ir::Expr;
using ir::Instruction;
using ir::Op;
using Kind = Instruction::Kind;

auto identity(const Instruction& it) {
  return std::tie(it.kind, it.dtype, it.op, it.operands, it.index, it.buffer, it.literal, it.wrap, it.causal);
}

uint64_t hash(const Instruction& instruction) {
  uint64_t hash = ir::mix(instruction.index.hash(), static_cast<uint64_t>(instruction.op));
  hash = ir::mix(ir::mix(hash, instruction.buffer), instruction.literal.bits());
  for (const int operand : instruction.operands) hash = ir::mix(hash, operand);
  return hash;
}

}  // namespace

KernelBuilder::KernelBuilder(ir::Kernel::Kind kind, std::vector<ir::Axis> axes) {
  kernel_.kind = kind;
  kernel_.axes = std::move(axes);
}

int KernelBuilder::add(Instruction instruction) {
  if (instruction.kind == Kind::Load) {
    for (const ir::Store& store : kernel_.stores) {
      if (store.buffer == instruction.buffer && store.index == instruction.index) return store.value;
    }
  }
  const uint64_t key = hash(instruction);
  for (auto [it, end] = positions_.equal_range(key); it != end; ++it) {
    if (identity(kernel_.body[it->second]) == identity(instruction)) return it->second;
  }
  kernel_.body.push_back(std::move(instruction));
  return positions_.emplace(key, static_cast<int>(kernel_.body.size()) - 1)->second;
}

int KernelBuilder::constant(const ir::Literal& literal) {
  return add({.kind = Kind::Constant, .dtype = literal.dtype(), .literal = literal});
}

int KernelBuilder::index(const Expr& index) {
  if (index.is_constant()) return constant({DType::Int64, index.constant()});
  return add({.kind = Kind::Index, .dtype = DType::Int64, .index = index});
}

int KernelBuilder::load(int buffer, DType dtype, const Expr& index) {
  return add({.kind = Kind::Load, .dtype = dtype, .index = index, .buffer = buffer});
}

int KernelBuilder::apply(Op op, DType dtype, std::vector<int> operands, const ir::Origin& origin) {
  const Instruction& last = kernel_.body[operands.back()];
  const bool fallible = divides_integers(op, dtype) && (last.kind != Kind::Constant || last.literal.integer() == 0);
  return add({.kind = Kind::Apply,
              .dtype = dtype,
              .op = op,
              .operands = std::move(operands),
              .origin = origin,
              .fallible = fallible});
}

int KernelBuilder::cast(int value, DType dtype, const ir::Origin& origin) {
  const Instruction& known = kernel_.body[value];
  if (known.dtype == dtype) return value;
  return known.kind == Kind::Constant ? constant(known.literal.cast(dtype)) : apply(Op::Cast, dtype, {value}, origin);
}

Expr KernelBuilder::check(int value, const Expr& extent, bool wrap, const ir::Origin& origin) {
  const Instruction& known = kernel_.body[value];
  if (known.kind == Kind::Index || known.kind == Kind::Constant) {
    Expr index = known.kind == Kind::Index ? known.index : known.literal.integer();
    if (prove_le(0, index) && prove_lt(index, extent)) return index;
  }
  const int position = add({.kind = Kind::Check,
                            .dtype = DType::Int64,
                            .operands = {cast(value, DType::Int64, origin)},
                            .index = extent,
                            .wrap = wrap,
                            .origin = origin,
                            .fallible = true});
  return Expr::variable(ir::Kernel::checked_id(position), extent);
}

KernelCopier::KernelCopier(const ir::Kernel& from, std::vector<Expr> axes, KernelBuilder& to)
    : from_(from), axes_(std::move(axes)), to_(to), copies_(from.body.size(), -1) {}

int KernelCopier::value(int position) {
  if (copies_[position] < 0) {
    Instruction copy = from_.body[position];
    for (int& operand : copy.operands) operand = value(operand);
    copy.index = index(copy.index);
    copies_[position] = to_.add(std::move(copy));
  }
  return copies_[position];
}

Expr KernelCopier::index(const Expr& index) {
  if (!index.has_variables()) return index;
  if (const auto known = indices_.find(index); known != indices_.end()) return known->second;
  const Expr copy = substitute(index, [&](const ir::Atom& leaf) -> std::optional<Expr> {
    if (leaf.kind != ir::Atom::Kind::Variable) return std::nullopt;
    if (leaf.id < ir::Kernel::kMaxAxes) return axes_[leaf.id];
    return Expr::variable(ir::Kernel::checked_id(value(leaf.id - ir::Kernel::kMaxAxes)), leaf.left);
  });
  return indices_[index] = copy;
}

void KernelCopier::store(const ir::Store& store) {
  ir::Store copy = store;
  copy.value = value(store.value);
  copy.index = index(store.index);
  to_.store(std::move(copy));
}

void KernelCopier::checks() {
  for (size_t position = 0; position < from_.body.size(); ++position) {
    if (from_.body[position].fallible) value(static_cast<int>(position));
  }
}

void KernelCopier::everything() {
  checks();
  for (const ir::Store& original : from_.stores) store(original);
}

}  // namespace hagane::passes
