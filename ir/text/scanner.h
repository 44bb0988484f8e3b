#pragma once

#include <string>
#include <string_view>

#include "ir/diagnostics.h"

namespace hagane::ir::text {

/// Whether `word` can stand without quotes as the name of an input, an output or a symbol.
bool is_plain_name(std::string_view word);

/// `text` as a string that `Scanner::string` reads back.
std::string quote(std::string_view text);

/// Cuts .hir text into the pieces that the parser asks for, skipping blanks and comments. Only `next_line` goes past
/// the end of a line. Its errors carry no position: whoever catches them asks `line()` and `column()`.
class Scanner {
 public:
  explicit Scanner(std::string_view text);

  /// Moves to the next line with something on it. False at the end of the text.
  bool next_line();
  bool at_line_end() { return peek() == '\n'; }

  /// The next character, or a newline at the end of the text.
  char peek();
  bool accept(char punctuation);
  void expect(char punctuation);

  bool at_name();
  bool at_number();
  /// `what` tells the user what was expected if there is none.
  std::string_view name(std::string_view what);
  /// Digits, a float, `inf`, `nan`, `true` or `false`, perhaps after a minus sign. Not yet checked.
  std::string_view number(std::string_view what);
  std::string string();
  /// The character that follows the next name, or 0 if no name comes next.
  char after_name();

  [[noreturn]] void unexpected(std::string_view what);

  /// Errors point at the start of the piece looked at last, unless `blame` says otherwise.
  size_t position();
  void blame(size_t position) { blamed_ = position; }
  int line() const { return line_; }
  size_t column() const { return blamed_ - line_start_ + 1; }

 private:
  std::string_view word_at(size_t start) const;
  char escape();

  std::string_view text_;
  size_t cursor_ = 0;
  size_t blamed_ = 0;
  size_t line_start_ = 0;
  int line_ = 1;
};

}  // namespace hagane::ir::text
