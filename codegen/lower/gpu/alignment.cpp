#include "codegen/lower/gpu/alignment.h"

#include <algorithm>
#include <set>

#include "ir/loop.h"

namespace hagane::codegen::gpu {
namespace {

using ir::Atom;
using ir::Expr;

constexpr int64_t kMultiple = 8;

class SymbolFinder {
 public:
  SymbolFinder(const ir::Kernel& kernel, std::span<const int64_t> hints) : kernel_(kernel), hints_(hints) {}

  std::set<int> find() && {
    for (const ir::Store& store : kernel_.stores) note_access(store.buffer, store.index);
    for (const ir::Instruction& load : kernel_.body) {
      if (load.kind == ir::Instruction::Kind::Load) note_access(load.buffer, load.index);
    }
    return std::move(symbols_);
  }

 private:
  void note_access(int buffer, const Expr& index) {
    const int64_t lanes = std::min(kMultiple, int64_t{ir::loop::kWidestAccess} / element_size(kernel_.buffers[buffer]));
    for (int axis = 0; axis < std::ssize(kernel_.axes); ++axis) {
      if (stride_of(index, axis) != Expr(1)) continue;
      std::set<int> more = symbols_;
      if (make_multiple(kernel_.axes[axis].extent, lanes, more) &&
          make_multiple(index - kernel_.variable(axis), lanes, more))
        symbols_ = std::move(more);
    }
  }

  /// Adds the symbols that it takes. False if none would do.
  bool make_multiple(const Expr& expr, int64_t lanes, std::set<int>& symbols) const {
    const auto is_chosen = [&](const auto& atom) {
      return atom->kind == Atom::Kind::Symbol && symbols.contains(atom->id);
    };
    for (const ir::Monomial& term : expr.monomials()) {
      if (term.coefficient % lanes == 0 || std::ranges::any_of(term.factors, is_chosen)) continue;
      int chosen = -1;
      for (const auto& atom : term.factors) {
        if (atom->kind == Atom::Kind::Symbol && hints_[atom->id] % kMultiple == 0) chosen = std::max(chosen, atom->id);
      }
      if (chosen < 0) return false;
      symbols.insert(chosen);
    }
    return expr.constant() % lanes == 0;
  }

  const ir::Kernel& kernel_;
  std::span<const int64_t> hints_;
  std::set<int> symbols_;
};

Expr with_multiples(const Expr& expr, const std::set<int>& symbols) {
  return substitute(expr, [&](const Atom& leaf) -> std::optional<Expr> {
    if (leaf.kind == Atom::Kind::Variable) return Expr::variable(leaf.id, with_multiples(leaf.left, symbols));
    if (!symbols.contains(leaf.id)) return std::nullopt;
    return floor_div(Expr::symbol(leaf.id), kMultiple) * kMultiple;
  });
}

}  // namespace

std::optional<AlignedKernel> assume_aligned(const ir::Kernel& kernel, std::span<const int64_t> hints) {
  const std::set<int> symbols = SymbolFinder(kernel, hints).find();
  if (symbols.empty()) return std::nullopt;
  AlignedKernel aligned = {kernel, 0};
  for (ir::Axis& axis : aligned.kernel.axes) axis.extent = with_multiples(axis.extent, symbols);
  for (ir::Instruction& instruction : aligned.kernel.body)
    instruction.index = with_multiples(instruction.index, symbols);
  for (ir::Store& store : aligned.kernel.stores) store.index = with_multiples(store.index, symbols);
  Expr left_over = 0;
  for (const int symbol : symbols) left_over += mod(Expr::symbol(symbol), kMultiple);
  aligned.condition = 1 - min(left_over, 1);
  return aligned;
}

}  // namespace hagane::codegen::gpu
