#pragma once

#include <fmt/core.h>
#include <hagane/error.h>

#include <source_location>
#include <string>
#include <string_view>

namespace hagane::ir {

/// The call in the user's program that a node came from. Hashes and comparisons of IR ignore it.
/// The views point at text that is never freed: literals, or the result of `intern`.
struct Origin {
  std::string_view op;  // as the user spelled it: "embedding", where the node is a gather
  std::string_view file;
  int line = 0;
  bool backward = false;        // it is part of that call's derivative
  bool is_hearsay = false;      // an untrusted file says so, and may name any path: it must not be opened
  std::string_view scope = {};  // the `record_function` scopes around the call
};

/// A copy of `text` that lives as long as the process. Equal texts share one copy.
std::string_view intern(std::string_view text);

/// "model.cpp:41", or nothing when the place is unknown.
std::string place(const Origin& origin);

/// Throws the Error "op: message (file:line)".
[[noreturn]] void throw_error(const Origin& origin, std::string_view message);

/// Reports a mistake of the user's.
template <class... Args>
[[noreturn]] void fail(const Origin& origin, fmt::format_string<Args...> format, Args&&... args) {
  throw_error(origin, fmt::format(format, std::forward<Args>(args)...));
}

/// Reports a bug in Hagane, as an Error that says so and names our own source line.
[[noreturn]] void internal_error(std::string_view what, std::source_location where = std::source_location::current());

/// States an invariant of the compiler. It is checked in every build.
inline void ensure(bool holds, std::string_view what, std::source_location where = std::source_location::current()) {
  if (!holds) internal_error(what, where);
}

}  // namespace hagane::ir

/// Lets fmt print a type through its `to_string`. Use at global scope.
#define HAGANE_FORMAT_AS_STRING(Type)                                                           \
  template <>                                                                                   \
  struct fmt::formatter<Type> {                                                                 \
    static constexpr auto parse(fmt::format_parse_context& context) { return context.begin(); } \
    static auto format(const Type& value, fmt::format_context& context) {                       \
      auto out = context.out();                                                                 \
      for (const char c : to_string(value)) *out++ = c;                                         \
      return out;                                                                               \
    }                                                                                           \
  }
