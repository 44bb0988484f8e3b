#include "passes/fusion/causal_mask.h"

#include <algorithm>
#include <limits>

namespace hagane::passes {
namespace {

using ir::Expr;
using ir::Instruction;
using ir::Kernel;
using ir::Op;
using Kind = Instruction::Kind;

/// What a value is at the keys that are masked.
enum class Known : uint8_t {
  Nothing,
  MinusInfinity,
  Zero,
  Statistic,  // made of constants and the row's reductions alone. If it is not finite, the whole row is NaN
};

/// The value as an index expression, if it is a position, a small constant, or a sum or difference of two of those.
std::optional<Expr> as_index(const Kernel& kernel, int position) {
  constexpr int64_t kLargest = int64_t{1} << 40;
  const auto leaf = [&](const Instruction& value) -> std::optional<Expr> {
    if (value.kind == Kind::Index) return value.index;
    if (value.kind != Kind::Constant || value.dtype != DType::Int64) return std::nullopt;
    const int64_t number = value.literal.integer();
    return -kLargest < number && number < kLargest ? std::optional<Expr>(number) : std::nullopt;
  };
  const Instruction& value = kernel.body[position];
  if (value.op != Op::Add && value.op != Op::Sub) return leaf(value);
  const std::optional<Expr> a = leaf(kernel.body[value.operands[0]]);
  const std::optional<Expr> b = leaf(kernel.body[value.operands[1]]);
  if (!a || !b) return std::nullopt;
  return value.op == Op::Add ? *a + *b : *a - *b;
}

/// The d of a select that gives minus infinity for the keys past `query` + d.
std::optional<Expr> diagonal_of(const Kernel& kernel, const Instruction& select, int query, int key) {
  if (select.op != Op::Select) return std::nullopt;
  const auto is_minus_infinity = [&](int operand) {
    const Instruction& value = kernel.body[select.operands[operand]];
    return value.kind == Kind::Constant && value.literal.real() == -std::numeric_limits<double>::infinity();
  };
  const Instruction& test = kernel.body[select.operands[0]];
  if ((test.op != Op::Le && test.op != Op::Lt) || (!is_minus_infinity(1) && !is_minus_infinity(2))) return std::nullopt;
  const std::optional<Expr> low = as_index(kernel, test.operands[0]);
  const std::optional<Expr> high = as_index(kernel, test.operands[1]);
  if (!low || !high) return std::nullopt;

  const Expr slack = *high - *low - (test.op == Op::Lt ? 1 : 0);  // not negative where the test holds
  const Expr visible = is_minus_infinity(2) ? slack : -1 - slack;
  Expr diagonal = visible - kernel.variable(query) + kernel.variable(key);
  return diagonal.has_variables() ? std::nullopt : std::optional(std::move(diagonal));
}

Known propagate(const Instruction& instruction, const std::vector<Known>& known) {
  const Known first = known[instruction.operands.front()];
  const Known last = known[instruction.operands.back()];
  if (std::ranges::all_of(instruction.operands, [&](int operand) { return known[operand] == Known::Statistic; }))
    return Known::Statistic;
  switch (instruction.op) {
    case Op::Cast: return is_floating_point(instruction.dtype) ? first : Known::Nothing;
    case Op::Sub: return first == Known::MinusInfinity && last == Known::Statistic ? first : Known::Nothing;
    case Op::Exp: return first == Known::MinusInfinity ? Known::Zero : Known::Nothing;
    case Op::Mul:
    case Op::Div: return first == Known::Zero && last == Known::Statistic ? first : Known::Nothing;
    default: return Known::Nothing;
  }
}

}  // namespace

std::optional<Expr> find_causal_diagonal(const Kernel& softmax, int query, int key) {
  std::optional<Expr> diagonal;
  std::vector<Known> known;
  for (const Instruction& instruction : softmax.body) {
    if (instruction.kind == Kind::Reduce) {
      const Known term = known[instruction.operands[0]];
      if (term != (instruction.op == Op::Amax ? Known::MinusInfinity : Known::Zero)) return std::nullopt;
      if (instruction.op != Op::Amax && instruction.op != Op::Sum) return std::nullopt;
      known.push_back(Known::Statistic);
    } else if (instruction.kind != Kind::Apply) {
      known.push_back(instruction.kind == Kind::Constant ? Known::Statistic : Known::Nothing);
    } else if (auto found = diagonal ? std::nullopt : diagonal_of(softmax, instruction, query, key)) {
      diagonal = std::move(found);
      known.push_back(Known::MinusInfinity);
    } else {
      known.push_back(propagate(instruction, known));
    }
  }
  const auto loses_nothing = [&](const ir::Store& store) {
    return !depends_on(store.index, key) || known[store.value] == Known::Zero;
  };
  const auto per_point =
      std::ranges::count_if(softmax.stores, [&](const ir::Store& it) { return depends_on(it.index, key); });
  return per_point == 1 && std::ranges::all_of(softmax.stores, loses_nothing) ? diagonal : std::nullopt;
}

}  // namespace hagane::passes
