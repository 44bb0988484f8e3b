// Walks over an Expr: substitution, dependence, evaluation and text.

#include "ir/expr.h"

#include <algorithm>

#include "ir/polynomial.h"

namespace hagane::ir {
namespace {

using polynomial::Factor;
using Kind = Atom::Kind;
using Replace = std::function<std::optional<Expr>(const Atom&)>;

Expr substitute_atom(const Factor& atom, const Replace& replace) {
  if (atom->is_leaf()) {
    if (auto replacement = replace(*atom)) return std::move(*replacement);
  }
  const Expr left = substitute(atom->left, replace);
  const Expr right = substitute(atom->right, replace);
  if (left == atom->left && right == atom->right) return Expr(atom);
  switch (atom->kind) {
    case Kind::FloorDiv: return floor_div(left, right);
    case Kind::Mod: return mod(left, right);
    case Kind::Min: return min(left, right);
    case Kind::Max: return max(left, right);
    default: return Expr::variable(atom->id, left);
  }
}

int64_t evaluate_atom(const Atom& atom, std::span<const int64_t> symbols) {
  if (atom.is_leaf()) {
    ensure(atom.kind == Kind::Symbol && static_cast<size_t>(atom.id) < symbols.size(), "a size has no value");
    return symbols[atom.id];
  }
  const int64_t a = evaluate(atom.left, symbols);
  const int64_t b = evaluate(atom.right, symbols);
  if (atom.kind == Kind::Min) return std::min(a, b);
  if (atom.kind == Kind::Max) return std::max(a, b);
  if (b <= 0) return 0;
  const int64_t borrow = a % b < 0 ? 1 : 0;
  return atom.kind == Kind::FloorDiv ? a / b - borrow : a % b + borrow * b;
}

std::string operand_text(const Expr& expr, std::span<const std::string> names) {
  const Atom* atom = expr.as_atom();
  const bool bare = expr.is_constant() || (atom != nullptr && atom->kind != Kind::FloorDiv && atom->kind != Kind::Mod);
  return bare ? to_string(expr, names) : fmt::format("({})", to_string(expr, names));
}

std::string atom_text(const Atom& atom, std::span<const std::string> names) {
  switch (atom.kind) {
    case Kind::Symbol:
      return static_cast<size_t>(atom.id) < names.size() ? names[atom.id] : fmt::format("s{}", atom.id);
    case Kind::Variable: return fmt::format("i{}", atom.id);
    case Kind::FloorDiv: return fmt::format("{} / {}", operand_text(atom.left, names), operand_text(atom.right, names));
    case Kind::Mod: return fmt::format("{} % {}", operand_text(atom.left, names), operand_text(atom.right, names));
    default:
      return fmt::format("{}({}, {})", atom.kind == Kind::Min ? "min" : "max", to_string(atom.left, names),
                         to_string(atom.right, names));
  }
}

/// Appends a number's sign as an operator and gives its digits.
std::string append_sign(std::string& text, int64_t number) {
  if (!text.empty())
    text += number < 0 ? " - " : " + ";
  else if (number < 0)
    text += "-";
  return std::to_string(number).substr(number < 0 ? 1 : 0);
}

}  // namespace

Expr substitute(const Expr& expr, const Replace& replace) {
  if (expr.is_constant()) return expr;
  Expr constant = expr.constant();
  std::vector<Monomial> terms;
  for (const Monomial& monomial : expr.monomials()) {
    Expr product = monomial.coefficient;
    for (const Factor& factor : monomial.factors) product *= substitute_atom(factor, replace);
    if (expr.monomials().size() == 1) return product + constant;
    constant += product.constant();
    terms.insert(terms.end(), product.monomials().begin(), product.monomials().end());
  }
  return Expr(0, std::move(terms)) + constant;
}

void for_each_leaf(const Expr& expr, const std::function<void(const Atom&)>& visit) {
  for (const Monomial& monomial : expr.monomials()) {
    for (const Factor& factor : monomial.factors) {
      if (factor->is_leaf()) {
        visit(*factor);
      } else {
        for_each_leaf(factor->left, visit);
        for_each_leaf(factor->right, visit);
      }
    }
  }
}

bool depends_on(const Atom& atom, int variable) {
  if (atom.is_leaf()) return atom.kind == Kind::Variable && atom.id == variable;
  return depends_on(atom.left, variable) || depends_on(atom.right, variable);
}

bool depends_on(const Expr& expr, int variable) {
  return expr.has_variables() && std::ranges::any_of(expr.monomials(), [&](const Monomial& monomial) {
           return std::ranges::any_of(monomial.factors,
                                      [&](const Factor& atom) { return depends_on(*atom, variable); });
         });
}

std::optional<Expr> stride_of(const Expr& expr, int variable) {
  std::vector<Monomial> stride;
  for (const Monomial& monomial : expr.monomials()) {
    Monomial scale = {monomial.coefficient, {}};
    for (const Factor& factor : monomial.factors) {
      if (!depends_on(*factor, variable))
        scale.factors.push_back(factor);
      else if (!factor->is_leaf())
        return std::nullopt;
    }
    const size_t degree = monomial.factors.size() - scale.factors.size();
    if (degree > 1) return std::nullopt;
    if (degree == 1) stride.push_back(std::move(scale));
  }
  return Expr(0, std::move(stride));
}

int64_t evaluate(const Expr& expr, std::span<const int64_t> symbols) {
  int64_t sum = expr.constant();
  bool overflowed = false;
  for (const Monomial& monomial : expr.monomials()) {
    int64_t product = monomial.coefficient;
    for (const Factor& factor : monomial.factors) {
      overflowed |= __builtin_mul_overflow(product, evaluate_atom(*factor, symbols), &product);
    }
    overflowed |= __builtin_add_overflow(sum, product, &sum);
  }
  if (overflowed) fail({}, "the size {} does not fit in 64 bits", expr);
  return sum;
}

std::string to_string(const Expr& expr, std::span<const std::string> symbol_names) {
  if (const Atom* atom = expr.as_atom()) return atom_text(*atom, symbol_names);
  std::string text;
  for (const Monomial& monomial : expr.monomials()) {
    const std::string digits = append_sign(text, monomial.coefficient);
    std::string product = digits == "1" ? "" : digits;
    for (const Factor& factor : monomial.factors) {
      product += (product.empty() ? "" : " * ") + operand_text(Expr(factor), symbol_names);
    }
    text += product;
  }
  if (expr.constant() != 0 || text.empty()) {
    const std::string digits = append_sign(text, expr.constant());
    text += digits;
  }
  return text;
}

}  // namespace hagane::ir
