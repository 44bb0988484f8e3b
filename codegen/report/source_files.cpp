#include "codegen/report/source_files.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>

namespace hagane::codegen {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMostLetters = 240;

std::vector<std::string> read_lines(const fs::path& path) {
  constexpr std::array kExtensions = {".cpp", ".cc", ".cxx", ".cu", ".h", ".hh", ".hpp", ".py", ".hir"};
  std::vector<std::string> lines;
  std::error_code ignored;
  if (std::ranges::count(kExtensions, path.extension().string()) == 0 || !fs::is_regular_file(path, ignored))
    return lines;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.ends_with('\r')) line.pop_back();
    lines.push_back(line.substr(std::min(line.find_first_not_of(" \t"), line.size()), kMostLetters));
  }
  return lines;
}

}  // namespace

std::string SourceFiles::line(const ir::Origin& origin) {
  if (origin.is_hearsay) return "";
  const auto [entry, is_new] = files_.try_emplace(origin.file);
  std::vector<std::string>& lines = entry->second;
  if (is_new) lines = read_lines(origin.file);
  return origin.line >= 1 && origin.line <= std::ssize(lines) ? lines[origin.line - 1] : "";
}

}  // namespace hagane::codegen
