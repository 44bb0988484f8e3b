#pragma once

// Symbolic sizes while tracing. Each changing size has a symbol of its own, with its value in the call being traced as
// a hint. A question that cannot be proved is answered from the hints and becomes a guard, and sizes found equal are
// merged, so that the graph's type rules see one expression.

#include <functional>

#include "ir/constraint.h"

namespace hagane::detail {

/// With the op that has asked for it.
struct SizeGuard : ir::Constraint {
  ir::Origin origin;
};

std::string to_string(const SizeGuard& guard);

class SymbolTable {
 public:
  /// `on_merge` is called whenever `simplified` has learned something.
  explicit SymbolTable(std::function<void()> on_merge) : on_merge_(std::move(on_merge)) {}

  ir::Expr add(int64_t hint);

  /// `size` without the symbols that were merged away.
  ir::Expr simplified(const ir::Expr& size) const;
  /// One expression for all sizes known to be equal, including those that merging symbols cannot make the same.
  ir::Expr canonical(const ir::Expr& size) const;

  bool decide_equal(const ir::Expr& a, const ir::Expr& b);
  bool decide_le(const ir::Expr& a, const ir::Expr& b);

  /// Makes every symbol its hint, for a trace that goes on as plain lazy code.
  void specialize_all();

  const std::vector<int64_t>& hints() const { return hints_; }
  const std::vector<SizeGuard>& guards() const { return guards_; }

 private:
  void guard(const ir::Constraint& constraint);
  void merge(const ir::Expr& a, const ir::Expr& b);
  void replace(int symbol, const ir::Expr& value);

  std::function<void()> on_merge_;
  std::vector<int64_t> hints_;
  std::vector<std::optional<ir::Expr>> replacements_;
  std::vector<std::pair<ir::Expr, ir::Expr>> synonyms_;
  std::vector<SizeGuard> guards_;
};

// The same for this thread's table. Outside a trace all sizes are constants.

ir::Expr simplified_size(const ir::Expr& size);
ir::Shape simplified_shape(ir::Shape shape);
ir::Expr canonical_size(const ir::Expr& size);
ir::Shape canonical_shape(ir::Shape shape);
/// True only if they are equal in every call that passes the guards so far. It adds none.
bool proves_equal(const ir::Expr& a, const ir::Expr& b);

}  // namespace hagane::detail
