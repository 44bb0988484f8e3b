#pragma once

#include <unordered_map>

#include "ir/attributes.h"
#include "ir/text/scanner.h"

namespace hagane::ir::text {

/// How deep parentheses and calls may nest.
inline constexpr int kMaxNesting = 64;

/// Reads the compile-time values of .hir text: numbers, sizes, types and attributes.
class ValueReader {
 public:
  explicit ValueReader(Scanner& scanner) : scanner_(scanner) {}

  /// Makes `name` stand for the next symbol. False if it is taken.
  bool declare_symbol(std::string_view name);
  bool declare_callee(std::string_view name, CalleeRef callee);

  int64_t integer();
  DType dtype();
  TensorType type();
  /// `name=value`
  Attribute attribute();

 private:
  template <class T>
  T read();
  template <class T>
  std::vector<T> list();

  Expr size();
  Expr sum(int depth);
  Expr product(int depth);
  Expr factor(int depth);

  Scanner& scanner_;
  std::unordered_map<std::string_view, int> symbols_;
  std::unordered_map<std::string_view, CalleeRef> callees_;
  int factors_left_ = 0;  // in the size being read
};

/// Refuses a size of more terms than the text form has room for.
void require_short(const Expr& size);

/// Converts what `Scanner::number` gave. Refuses what `dtype` cannot hold, apart from rounding.
Literal parse_literal(std::string_view number, DType dtype);

}  // namespace hagane::ir::text
