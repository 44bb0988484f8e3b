#include "ir/text/scanner.h"

#include <algorithm>
#include <charconv>

namespace hagane::ir::text {
namespace {

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
constexpr size_t kMaxWordLength = 1024;

// Those of <cctype> depend on the locale.
bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }
bool is_word_character(char c) { return is_letter(c) || is_digit(c) || c == '.'; }
bool is_control(char c) { return static_cast<unsigned char>(c) < 0x20 || c == 0x7f; }

bool is_number_word(std::string_view word) {
  return word == "inf" || word == "nan" || word == "true" || word == "false";
}

}  // namespace

bool is_plain_name(std::string_view word) {
  return !word.empty() && word.size() <= kMaxWordLength && is_letter(word[0]) &&
         std::ranges::all_of(word, is_word_character) && !is_number_word(word);
}

std::string quote(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') quoted += '\\';
    quoted += is_control(c) ? fmt::format("\\x{:02x}", static_cast<int>(c)) : std::string(1, c);
  }
  return quoted + '"';
}

Scanner::Scanner(std::string_view text) : text_(text.substr(text.starts_with(kByteOrderMark) ? 3 : 0)) {}

bool Scanner::next_line() {
  while (at_line_end()) {
    if (cursor_ == text_.size()) return false;
    line_start_ = ++cursor_;
    ++line_;
  }
  return true;
}

size_t Scanner::position() {
  cursor_ = std::min(text_.find_first_not_of(" \t\r", cursor_), text_.size());
  if (text_.substr(cursor_).starts_with('#')) cursor_ = std::min(text_.find('\n', cursor_), text_.size());
  return blamed_ = cursor_;
}

char Scanner::peek() { return position() < text_.size() ? text_[cursor_] : '\n'; }

bool Scanner::accept(char punctuation) {
  if (peek() != punctuation) return false;
  ++cursor_;
  return true;
}

void Scanner::expect(char punctuation) {
  if (!accept(punctuation)) unexpected(fmt::format("`{}`", punctuation));
}

/// The character at `start`, and the word characters that follow it.
std::string_view Scanner::word_at(size_t start) const {
  const bool decimal = start < text_.size() && is_digit(text_[start]) && !text_.substr(start).starts_with("0x");
  size_t end = start + 1;
  for (; end < text_.size(); ++end) {
    const bool exponent_sign = (text_[end] == '-' || text_[end] == '+') && (text_[end - 1] | 0x20) == 'e';
    if (!is_word_character(text_[end]) && !(decimal && exponent_sign)) break;
    if (end - start >= kMaxWordLength) fail({}, "a name or number has more than {} characters", kMaxWordLength);
  }
  return text_.substr(start, end - start);
}

bool Scanner::at_name() { return (is_letter(peek()) || peek() == '%') && !is_number_word(word_at(cursor_)); }

bool Scanner::at_number() { return is_digit(peek()) || peek() == '-' || is_number_word(word_at(cursor_)); }

std::string_view Scanner::name(std::string_view what) {
  if (!at_name()) unexpected(what);
  const std::string_view word = word_at(cursor_);
  cursor_ += word.size();
  return word;
}

std::string_view Scanner::number(std::string_view what) {
  if (!at_number()) unexpected(what);
  const size_t start = cursor_;
  if (peek() == '-' && cursor_ + 1 < text_.size() && is_word_character(text_[cursor_ + 1])) ++cursor_;
  cursor_ += word_at(cursor_).size();
  return text_.substr(start, cursor_ - start);
}

char Scanner::after_name() {
  if (!at_name()) return 0;
  Scanner ahead = *this;
  ahead.name("a name");
  return ahead.peek();
}

std::string Scanner::string() {
  expect('"');
  std::string content;
  while (cursor_ < text_.size() && text_[cursor_] != '\n') {
    const char c = text_[cursor_++];
    if (c == '"') return content;
    content += c == '\\' ? escape() : c;
  }
  fail({}, "a string is not closed");
}

char Scanner::escape() {
  const std::string_view rest = text_.substr(cursor_, 3);
  if (rest.starts_with('"') || rest.starts_with('\\')) return text_[cursor_++];
  unsigned char code = 0;
  const char* end = rest.data() + rest.size();
  if (rest.size() < 3 || rest[0] != 'x' || std::from_chars(&rest[1], end, code, 16).ptr != end) {
    blame(cursor_ - 1);
    fail({}, R"(the escapes in a string are \", \\ and \x with two hexadecimal digits)");
  }
  cursor_ += rest.size();
  return static_cast<char>(code);
}

void Scanner::unexpected(std::string_view what) {
  const char next = peek();
  if (next == '\n') fail({}, "expected {}, but the line ends", what);
  const auto byte = static_cast<unsigned char>(next);
  if (is_control(next) || byte >= 0x80) fail({}, "expected {}, but found the byte 0x{:02x}", what, byte);
  const bool word = is_word_character(next) || next == '%';
  fail({}, "expected {}, but found `{}`", what, word ? word_at(cursor_) : text_.substr(cursor_, 1));
}

}  // namespace hagane::ir::text
