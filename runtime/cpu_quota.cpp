#include "runtime/cpu_quota.h"

#include <algorithm>
#include <charconv>
#include <climits>
#include <cstdint>
#include <fstream>
#include <string>
#include <vector>

namespace hagane::runtime {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

Words split(std::string_view text, char separator) {
  Words words;
  for (size_t start = 0, end = 0; end != std::string_view::npos; start = end + 1) {
    end = text.find(separator, start);
    words.emplace_back(text.substr(start, end - start));
  }
  return words;
}

Words lines_of(const fs::path& path) {
  Words lines;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) lines.push_back(line);
  return lines;
}

bool names_cpu(std::string_view list) { return std::ranges::count(split(list, ','), "cpu") > 0; }

/// Of one group alone. Without a limit, version 2 says "max" and version 1 says -1.
std::optional<int> quota_in(const fs::path& group) {
  std::vector<int64_t> numbers;
  for (const char* name : {"cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"}) {
    for (const std::string& line : lines_of(group / name)) {
      for (const std::string& word : split(line, ' '))
        std::from_chars(word.data(), word.data() + word.size(), numbers.emplace_back());
    }
  }
  if (numbers.size() != 2 || numbers[0] <= 0 || numbers[1] <= 0) return std::nullopt;
  return static_cast<int>(std::min<int64_t>((numbers[0] - 1) / numbers[1] + 1, INT_MAX));
}

/// Lines read "id:controllers:path", where version 2 has no controllers.
std::optional<fs::path> own_group(const fs::path& root, bool is_version2) {
  for (const std::string& line : lines_of(root / "proc/self/cgroup")) {
    const Words fields = split(line, ':');
    if (fields.size() >= 3 && (is_version2 ? fields[1].empty() : names_cpu(fields[1])))
      return line.substr(fields[0].size() + fields[1].size() + 2);
  }
  return std::nullopt;
}

}  // namespace

std::optional<int> cpu_quota(const fs::path& root) {
  std::optional<int> least;
  const auto visit = [&](const fs::path& group) {
    if (const std::optional<int> quota = quota_in(group)) least = std::min(*quota, least.value_or(INT_MAX));
  };
  for (const std::string& line : lines_of(root / "proc/self/mountinfo")) {
    // "id parent device top folder options... - type source controllers"
    const Words mount = split(line, ' ');
    if (mount.size() < 10) continue;
    const std::string& type = mount[mount.size() - 3];
    if (type != "cgroup2" && (type != "cgroup" || !names_cpu(mount.back()))) continue;
    const std::optional<fs::path> group = own_group(root, type == "cgroup2");
    if (!group) continue;

    // A container has its own group mounted as the top.
    fs::path folder = root / fs::path(mount[4]).relative_path();
    visit(folder);
    for (const fs::path& step : group->lexically_relative(mount[3])) {
      if (step == "..") break;
      visit(folder /= step);
    }
  }
  return least;
}

}  // namespace hagane::runtime
