#include "frontend/core/symbols.h"

#include "frontend/core/context.h"
#include "frontend/dispatch.h"

namespace hagane::detail {
namespace {

using ir::Expr;
using Relation = SizeGuard::Relation;

/// The symbol that `size` consists of, if `other` can stand in for it, or -1.
int replaceable_symbol(const Expr& size, const Expr& other) {
  const ir::Atom* atom = size.as_atom();
  if (atom == nullptr || atom->kind != ir::Atom::Kind::Symbol) return -1;
  bool occurs = false;
  ir::for_each_leaf(other, [&](const ir::Atom& leaf) { occurs |= leaf.id == atom->id; });
  return occurs ? -1 : atom->id;
}

int count_leaves(const Expr& size) {
  int count = 0;
  ir::for_each_leaf(size, [&](const ir::Atom&) { ++count; });
  return count;
}

bool is_polynomial(const Expr& size) {
  return std::ranges::all_of(size.monomials(), [](const ir::Monomial& monomial) {
    return std::ranges::all_of(monomial.factors, [](const auto& atom) { return atom->kind == ir::Atom::Kind::Symbol; });
  });
}

/// Of two such bounds one implies the other, so a loop over the rows of a dynamic axis needs only its last.
bool differ_by_constants(const ir::Constraint& a, const ir::Constraint& b) {
  const auto varying = [](const Expr& size) { return size - size.constant(); };
  return a.relation == Relation::LessOrEqual && b.relation == Relation::LessOrEqual &&
         varying(a.left) == varying(b.left) && varying(a.right) == varying(b.right);
}

__int128 slack(const ir::Constraint& bound) { return __int128{bound.right.constant()} - bound.left.constant(); }

SymbolTable& table() {
  ir::ensure(context().symbols != nullptr, "a symbolic size is used outside its trace");
  return *context().symbols;
}

}  // namespace

std::string to_string(const SizeGuard& guard) {
  std::string text = ir::to_string(guard);
  if (!guard.origin.file.empty()) text += fmt::format(", for {} ({})", guard.origin.op, ir::place(guard.origin));
  return text;
}

Expr SymbolTable::add(int64_t hint) {
  hints_.push_back(hint);
  replacements_.emplace_back();
  return Expr::symbol(static_cast<int>(hints_.size()) - 1);
}

Expr SymbolTable::simplified(const Expr& size) const {
  bool is_stale = false;
  ir::for_each_leaf(size, [&](const ir::Atom& leaf) { is_stale |= replacements_[leaf.id].has_value(); });
  return is_stale ? ir::substitute(size, [&](const ir::Atom& leaf) { return replacements_[leaf.id]; }) : size;
}

Expr SymbolTable::canonical(const Expr& size) const {
  // A synonym was made between canonical sizes, so only later ones can apply to what it gives.
  Expr result = simplified(size);
  for (const auto& [from, to] : synonyms_) {
    if (result == from) result = to;
  }
  return result;
}

bool SymbolTable::decide_equal(const Expr& a, const Expr& b) {
  const Expr left = canonical(a);
  const Expr right = canonical(b);
  if (left == right) return true;
  if (ir::evaluate(left, hints_) != ir::evaluate(right, hints_)) {
    guard({left, Relation::NotEqual, right});
    return false;
  }
  guard({left, Relation::Equal, right});
  merge(left, right);
  return true;
}

bool SymbolTable::decide_le(const Expr& a, const Expr& b) {
  const bool holds = ir::evaluate(a, hints_) <= ir::evaluate(b, hints_);
  const Expr low = holds ? canonical(a) : canonical(b) + 1;
  const Expr high = canonical(holds ? b : a);
  guard({low, Relation::LessOrEqual, high});
  return holds;
}

void SymbolTable::specialize_all() {
  std::ranges::copy(hints_, replacements_.begin());
  synonyms_.clear();
  on_merge_();
}

void SymbolTable::guard(const ir::Constraint& constraint) {
  if (constraint.is_proved()) return;
  for (SizeGuard& known : guards_) {
    if (known == constraint) return;
    if (!differ_by_constants(known, constraint)) continue;
    if (slack(constraint) < slack(known)) known = {constraint, current_origin()};
    return;
  }
  guards_.push_back({constraint, current_origin()});
}

void SymbolTable::merge(const Expr& a, const Expr& b) {
  // A symbol gives way to an older symbol or a polynomial, but a clamp or a quotient gives way to the symbol.
  const int from_a = is_polynomial(b) ? replaceable_symbol(a, b) : -1;
  const int from_b = is_polynomial(a) ? replaceable_symbol(b, a) : -1;
  if (from_a >= 0 || from_b >= 0) {
    replace(std::max(from_a, from_b), from_a > from_b ? b : a);
    return;
  }
  const auto weight = [](const Expr& size) { return std::pair(!is_polynomial(size), count_leaves(size)); };
  synonyms_.push_back(weight(a) < weight(b) ? std::pair(b, a) : std::pair(a, b));
}

void SymbolTable::replace(int symbol, const Expr& value) {
  replacements_[symbol] = value;
  for (std::optional<Expr>& replacement : replacements_) {
    if (replacement) replacement = simplified(*replacement);
  }
  for (auto& [from, to] : synonyms_) {
    from = simplified(from);
    to = simplified(to);
    if (from.is_constant()) std::swap(from, to);
  }
  on_merge_();
}

Expr simplified_size(const Expr& size) { return size.is_constant() ? size : table().simplified(size); }

ir::Shape simplified_shape(ir::Shape shape) {
  std::ranges::transform(shape, shape.begin(), simplified_size);
  return shape;
}

Expr canonical_size(const Expr& size) { return size.is_constant() ? size : table().canonical(size); }

ir::Shape canonical_shape(ir::Shape shape) {
  std::ranges::transform(shape, shape.begin(), canonical_size);
  return shape;
}

bool proves_equal(const Expr& a, const Expr& b) { return a == b || canonical_size(a) == canonical_size(b); }

bool same_size(const Expr& a, const Expr& b) {
  return a.is_constant() && b.is_constant() ? a == b : table().decide_equal(a, b);
}

bool same_shape(const ir::Shape& a, const ir::Shape& b) {
  // Shapes that differ somewhere need no guard on the sizes that happen to agree.
  if (a.size() != b.size()) return false;
  const auto [left, right] = std::ranges::mismatch(a, b, {}, size_hint, size_hint);
  return left == a.end() ? std::ranges::equal(a, b, same_size) : same_size(*left, *right);
}

bool size_le(const Expr& a, const Expr& b) {
  return a.is_constant() && b.is_constant() ? a.constant() <= b.constant() : table().decide_le(a, b);
}

int64_t size_hint(const Expr& size) {
  return size.is_constant() ? size.constant() : ir::evaluate(size, table().hints());
}

}  // namespace hagane::detail
