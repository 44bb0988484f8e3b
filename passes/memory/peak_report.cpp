#include "passes/memory/peak_report.h"

#include <algorithm>
#include <functional>
#include <map>

namespace hagane::passes {
namespace {

constexpr size_t kMostLines = 5;

std::string source_of(const ir::Origin& origin) {
  if (origin.op.empty()) return "a copy";
  const std::string op = fmt::format("{}{}", origin.backward ? "the derivative of " : "", origin.op);
  return origin.file.empty() ? op : fmt::format("{} ({})", op, ir::place(origin));
}

}  // namespace

std::string byte_size(int64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  auto size = static_cast<double>(bytes) / 1024;
  const char* unit = "KMGTPE";
  while (size >= 1024) {
    size /= 1024;
    ++unit;
  }
  return fmt::format("{:.1f} {}iB", size, *unit);
}

std::vector<std::string> largest_buffers(std::span<const LiveBuffer> buffers, std::span<const int64_t> symbols) {
  std::map<std::pair<int64_t, std::string>, int64_t> counts;
  for (const LiveBuffer& buffer : buffers) ++counts[{evaluate(buffer.bytes, symbols), source_of(buffer.origin)}];

  std::multimap<int64_t, std::string, std::greater<>> by_total;
  for (const auto& [kind, count] : counts) {
    const std::string times = count > 1 ? fmt::format("{} x ", count) : "";
    by_total.emplace(count * kind.first, fmt::format("{}{} from {}", times, byte_size(kind.first), kind.second));
  }
  std::vector<std::string> lines;
  for (const auto& [total, line] : by_total) {
    if (lines.size() < kMostLines) lines.push_back(line);
  }
  return lines;
}

}  // namespace hagane::passes
