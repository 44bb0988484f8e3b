#include "codegen/tune/reach.h"

#include <algorithm>
#include <cmath>
#include <optional>

namespace hagane::codegen {
namespace {

/// In doubles, which are exact for any size that fits in memory and cannot overflow for the others.
struct Interval {
  double low;
  double high;
};

constexpr double kFarthest = 1e15;

Interval hull(std::initializer_list<double> values) { return {std::min(values), std::max(values)}; }

Interval bounds(const ir::Expr& expr, std::span<const int64_t> symbols);

Interval bounds(const ir::Atom& atom, std::span<const int64_t> symbols) {
  using Kind = ir::Atom::Kind;
  if (atom.kind == Kind::Symbol) return hull({static_cast<double>(symbols[atom.id])});
  const Interval a = bounds(atom.left, symbols);
  if (atom.kind == Kind::Variable) return {0, std::max(a.high - 1, 0.0)};
  const Interval b = bounds(atom.right, symbols);
  if (atom.kind == Kind::Min) return {std::min(a.low, b.low), std::min(a.high, b.high)};
  if (atom.kind == Kind::Max) return {std::max(a.low, b.low), std::max(a.high, b.high)};
  const Interval divisor = {std::max(b.low, 1.0), std::max(b.high, 1.0)};
  if (atom.kind == Kind::Mod) return {0, a.low >= 0 ? std::min(a.high, divisor.high - 1) : divisor.high - 1};
  return hull({std::floor(a.low / divisor.low), std::floor(a.low / divisor.high), std::floor(a.high / divisor.low),
               std::floor(a.high / divisor.high)});
}

Interval bounds(const ir::Expr& expr, std::span<const int64_t> symbols) {
  Interval sum = hull({static_cast<double>(expr.constant())});
  for (const ir::Monomial& monomial : expr.monomials()) {
    Interval product = hull({static_cast<double>(monomial.coefficient)});
    for (const auto& factor : monomial.factors) {
      const auto [low, high] = bounds(*factor, symbols);
      product = hull({product.low * low, product.low * high, product.high * low, product.high * high});
    }
    sum = {sum.low + product.low, sum.high + product.high};
  }
  return sum;
}

int64_t to_integer(double value) { return static_cast<int64_t>(std::clamp(value, -kFarthest, kFarthest)); }

}  // namespace

std::vector<Reach> reach_of(const ir::Kernel& kernel, std::span<const int64_t> symbols) {
  std::vector<Reach> reaches(kernel.buffers.size());
  const auto include = [&](int buffer, const ir::Expr& index) {
    const auto [low, high] = bounds(index, symbols);
    reaches[buffer].first = std::min(reaches[buffer].first, to_integer(low));
    reaches[buffer].end = std::max(reaches[buffer].end, to_integer(high) + 1);
  };
  for (const ir::Instruction& instruction : kernel.body) {
    if (instruction.buffer >= 0) include(instruction.buffer, instruction.index);
  }
  for (const ir::Store& store : kernel.stores) {
    include(store.buffer, store.index);
    reaches[store.buffer].is_written = true;
  }
  return reaches;
}

double highest(const ir::Expr& expr, std::span<const int64_t> symbols) { return bounds(expr, symbols).high; }

int64_t index_limit(const ir::Kernel& kernel, std::span<const int64_t> symbols, int64_t otherwise) {
  std::optional<int64_t> limit;
  for (const ir::Instruction& instruction : kernel.body) {
    if (instruction.kind != ir::Instruction::Kind::Check) continue;
    limit = std::min(limit.value_or(INT64_MAX), to_integer(bounds(instruction.index, symbols).low));
  }
  return limit.value_or(otherwise);
}

}  // namespace hagane::codegen
