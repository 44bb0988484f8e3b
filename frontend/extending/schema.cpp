#include "frontend/extending/schema.h"

#include <array>
#include <cctype>
#include <charconv>

#include "frontend/dispatch.h"
#include "ir/text/scanner.h"

namespace hagane::detail {
namespace {

using Type = Schema::Type;

constexpr std::array<std::string_view, 6> kTypeNames = {"Tensor", "int", "float", "bool", "int[]", "KernelBuffer"};

class SchemaReader {
 public:
  explicit SchemaReader(std::string_view text) : text_(text), rest_(text) {}

  Schema read() && {
    Schema schema = {std::string(word("the op's name"))};
    if (accept("::")) schema.name += "::" + std::string(word("the op's name"));
    expect("(");
    for (bool is_first = true; !accept(")"); is_first = false) {
      if (!is_first) expect(",");
      if (accept("*")) continue;
      Schema::Parameter next = parameter();
      if (std::ranges::count(schema.parameters, next.name, &Schema::Parameter::name) > 0)
        refuse("a parameter that has not been named before");
      schema.parameters.push_back(std::move(next));
    }
    expect("->");
    const bool is_tuple = accept("(");
    do {
      expect("Tensor");
      if (is_tuple && !peek(",") && !peek(")")) word("`,` or `)`");
      ++schema.results;
    } while (is_tuple && accept(","));
    if (is_tuple) expect(")");
    if (!peek("") || !rest_.empty()) refuse("the end");
    return schema;
  }

 private:
  [[noreturn]] void refuse(std::string_view wanted) const {
    fail("expected {} at column {} of the schema {}", wanted, text_.size() - rest_.size() + 1, ir::text::quote(text_));
  }

  bool peek(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    return rest_.starts_with(token);
  }

  bool accept(std::string_view token) {
    if (!peek(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) refuse(fmt::format("`{}`", token));
  }

  std::string_view word(std::string_view wanted) {
    peek("");
    const auto end = std::ranges::find_if(
        rest_, [](unsigned char letter) { return letter >= 0x80 || (std::isalnum(letter) == 0 && letter != '_'); });
    const std::string_view found(rest_.begin(), end);
    if (found.empty() || std::isdigit(static_cast<unsigned char>(found[0])) != 0) refuse(wanted);
    rest_.remove_prefix(found.size());
    return found;
  }

  template <class T>
  T number() {
    peek("");
    T value{};
    const auto [end, error] = std::from_chars(std::to_address(rest_.begin()), std::to_address(rest_.end()), value);
    if (error != std::errc()) refuse("a number");
    rest_.remove_prefix(end - std::to_address(rest_.begin()));
    return value;
  }

  OpValue preset(const Schema::Parameter& parameter) {
    if (parameter.type == Type::Int) return number<int64_t>();
    if (parameter.type == Type::Float) return number<double>();
    if (parameter.type == Type::Bool && (peek("True") || peek("False"))) return word("") == "True";
    if (parameter.is_optional && accept("None")) return Tensor();
    if (parameter.type != Type::IntList) refuse(fmt::format("a default of type {}", to_string(parameter.type)));
    std::vector<int64_t> list;
    expect("[");
    while (!accept("]")) {
      if (!list.empty()) expect(",");
      list.push_back(number<int64_t>());
    }
    return list;
  }

  Schema::Parameter parameter() {
    constexpr std::string_view kWanted = "Tensor, Tensor?, int, float, bool or int[]";
    const std::string_view before = rest_;
    std::string type(word(kWanted));
    if (accept("[]")) type += "[]";
    const auto* found = std::find(kTypeNames.begin(), kTypeNames.end() - 1, type);
    if (found == kTypeNames.end() - 1) {
      rest_ = before;
      refuse(kWanted);
    }
    if (peek("(")) refuse("a name, since an op cannot write to its arguments,");
    Schema::Parameter parameter = {static_cast<Type>(found - kTypeNames.begin())};
    parameter.is_optional = parameter.type == Type::Tensor && accept("?");
    parameter.name = word("the parameter's name");
    if (accept("=")) parameter.preset = preset(parameter);
    return parameter;
  }

  std::string_view text_;
  std::string_view rest_;
};

}  // namespace

Schema parse_schema(std::string_view text) {
  if (text.size() > kMaxSchemaBytes) fail("a schema has at most {} bytes, not {}", kMaxSchemaBytes, text.size());
  return SchemaReader(text).read();
}

std::string_view to_string(Type type) { return kTypeNames.at(static_cast<size_t>(type)); }

}  // namespace hagane::detail
