#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ir/diagnostics.h"

namespace hagane::ir {

struct Atom;

/// Inclusive bounds. The extremes of int64 stand for the infinities.
struct Range {
  int64_t low;
  int64_t high;
};

/// A coefficient times a sorted product of atoms.
struct Monomial {
  int64_t coefficient;
  std::vector<std::shared_ptr<const Atom>> factors;
};

/// An integer expression: a size, a stride or an index. Always a polynomial in normal form, so that expressions
/// which are equal as polynomials compare equal. Immutable and cheap to copy; a constant allocates nothing.
/// Arithmetic that overflows 64 bits throws.
class Expr {
 public:
  Expr(int64_t constant = 0) : constant_(constant) {}
  explicit Expr(const std::shared_ptr<const Atom>& atom);
  /// Normalises any list of monomials.
  Expr(int64_t constant, std::vector<Monomial> monomials);

  /// A size that is known only at run time. It is never negative.
  static Expr symbol(int id);
  /// A loop variable or a checked index, in [0, extent).
  static Expr variable(int id, Expr extent);

  bool is_constant() const { return !body_; }
  /// The constant part: the whole value if `is_constant()`.
  int64_t constant() const { return constant_; }
  /// The same monomials, which it shares, with another constant part.
  Expr with_constant(int64_t constant) const;
  std::span<const Monomial> monomials() const;
  /// The atom that this expression consists of, or null if it is anything more.
  const Atom* as_atom() const;

  Range range() const;
  bool has_variables() const;

  uint64_t hash() const;
  /// Same normal form. `!=` does not mean that the values differ.
  bool operator==(const Expr& other) const;

 private:
  struct Body;

  int64_t constant_;
  std::shared_ptr<const Body> body_;
};

struct Atom {
  enum class Kind : uint8_t { Symbol, Variable, FloorDiv, Mod, Min, Max };

  Kind kind;
  int id;     // of a Symbol or a Variable
  Expr left;  // for a Variable, its extent
  Expr right;
  uint64_t hash;
  Range range;
  bool has_variables;

  bool is_leaf() const { return kind <= Kind::Variable; }
};

Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator-(const Expr& a);
Expr operator*(const Expr& a, const Expr& b);
inline Expr& operator+=(Expr& a, const Expr& b) { return a = a + b; }
inline Expr& operator*=(Expr& a, const Expr& b) { return a = a * b; }

/// Divisors are sizes, so never negative. Simplification assumes that they are positive: the value of a
/// division by a size that turns out to be zero is unspecified, but never a trap.
Expr floor_div(const Expr& a, const Expr& divisor);
Expr ceil_div(const Expr& a, const Expr& divisor);
Expr mod(const Expr& a, const Expr& divisor);
Expr min(const Expr& a, const Expr& b);
Expr max(const Expr& a, const Expr& b);

/// `a / divisor` if that is a polynomial.
std::optional<Expr> divide_exactly(const Expr& a, const Expr& divisor);

/// True only if it holds for every value of the symbols and variables. False means "cannot tell".
bool prove_le(const Expr& a, const Expr& b);
inline bool prove_lt(const Expr& a, const Expr& b) { return prove_le(a + 1, b); }

/// Replaces all at once the symbols and variables for which `replace` gives something, and simplifies again.
Expr substitute(const Expr& expr, const std::function<std::optional<Expr>(const Atom&)>& replace);

/// Calls `visit` for each occurrence of a symbol or a variable. It does not look into variables' extents.
void for_each_leaf(const Expr& expr, const std::function<void(const Atom&)>& visit);
bool depends_on(const Expr& expr, int variable);
bool depends_on(const Atom& atom, int variable);

/// How much `expr` grows with each step of `variable`, if that is the same for every step.
std::optional<Expr> stride_of(const Expr& expr, int variable);

/// The value of an expression without variables; `symbols` is indexed by id.
int64_t evaluate(const Expr& expr, std::span<const int64_t> symbols);

/// Symbols print under `symbol_names` or as s0, s1, ...; variables as i0, i1, ...
std::string to_string(const Expr& expr, std::span<const std::string> symbol_names = {});

}  // namespace hagane::ir

HAGANE_FORMAT_AS_STRING(hagane::ir::Expr);
