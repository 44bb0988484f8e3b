#include "passes/fusion/causal_mask.h"

#include <algorithm>
#include <limits>
#include <map>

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
    case Op::Mul: return first == Known::Zero || last == Known::Zero ? Known::Zero : Known::Nothing;
    case Op::Div: return first == Known::Zero && last == Known::Statistic ? first : Known::Nothing;
    default: return Known::Nothing;
  }
}

/// Follows the masked keys through a chain, one member after the other.
class MaskTracer {
 public:
  explicit MaskTracer(const MatrixChain& chain) : chain_(chain) {}

  /// Whether the member can do without them.
  bool trace(const Kernel& kernel, const MatrixChain::Member& member) {
    std::vector<Known> known;
    for (const Instruction& instruction : kernel.body) {
      if (instruction.reduces() && (member.sums_keys || member.sums_queries)) {
        const Known neutral = instruction.op == Op::Amax ? Known::MinusInfinity : Known::Zero;
        const bool adds = instruction.kind == Kind::Dot || instruction.op == Op::Sum || instruction.op == Op::Amax;
        if (!adds || std::ranges::none_of(instruction.operands, [&](int term) { return known[term] == neutral; }))
          return false;
        known.push_back(Known::Statistic);
      } else if (instruction.kind == Kind::Apply) {
        known.push_back(is_mask(kernel, member, instruction) ? Known::MinusInfinity : propagate(instruction, known));
      } else {
        known.push_back(instruction.kind == Kind::Constant ? Known::Statistic : matrices_[instruction.buffer]);
      }
    }
    for (const ir::Store& store : kernel.stores) {
      if (chain_.holds(store.buffer)) {
        matrices_[store.buffer] = known[store.value];
      } else if (depends_on(store.index, member.key) && !member.sums_queries) {
        return false;
      }
    }
    return true;
  }

  const std::optional<Expr>& diagonal() const { return diagonal_; }

 private:
  bool is_mask(const Kernel& kernel, const MatrixChain::Member& member, const Instruction& instruction) {
    const int query = member.rows.back();
    if (kernel.axes[query].extent != chain_.queries) return false;
    const std::optional<Expr> found = diagonal_of(kernel, instruction, query, member.key);
    if (!diagonal_) diagonal_ = found;
    return found && found == diagonal_;
  }

  const MatrixChain& chain_;
  std::optional<Expr> diagonal_;
  std::map<int, Known> matrices_;
};

}  // namespace

std::optional<Expr> find_causal_diagonal(const KernelGraph& graph, const MatrixChain& chain) {
  MaskTracer tracer(chain);
  for (const MatrixChain::Member& member : chain.members) {
    if (!tracer.trace(graph.kernels[member.kernel].kernel, member)) return std::nullopt;
  }
  return tracer.diagonal();
}

}  // namespace hagane::passes
