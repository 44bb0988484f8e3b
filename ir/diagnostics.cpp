#include "ir/diagnostics.h"

#include <mutex>
#include <set>

#include "ir/forks.h"

namespace hagane::ir {
namespace {

std::string_view file_name(std::string_view path) { return path.substr(path.find_last_of('/') + 1); }

}  // namespace

std::string_view intern(std::string_view text) {
  struct Interned {
    ForkSafeMutex<> mutex;
    std::set<std::string, std::less<>> texts;
  };
  auto& [mutex, texts] = process_wide<Interned>();
  const std::scoped_lock lock(mutex);
  const auto found = texts.find(text);
  return found != texts.end() ? *found : *texts.emplace(text).first;
}

std::string place(const Origin& origin) {
  return origin.file.empty() ? std::string() : fmt::format("{}:{}", file_name(origin.file), origin.line);
}

void throw_error(const Origin& origin, std::string_view message) {
  std::string text = origin.op.empty() ? std::string(message) : fmt::format("{}: {}", origin.op, message);
  if (!origin.file.empty()) text += fmt::format(" ({})", place(origin));
  throw Error(text);
}

void internal_error(std::string_view what, std::source_location where) {
  throw Error(fmt::format("internal error at {}:{}: {}. This is a bug in Hagane; please report it",
                          file_name(where.file_name()), where.line(), what));
}

}  // namespace hagane::ir
