#include "codegen/dump.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <filesystem>
#include <memory>

#include "codegen/report/report.h"
#include "codegen/whole_file.h"

namespace hagane::codegen {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxNameLength = 64;

[[noreturn]] void fail_to_write(const fs::path& path, const std::error_code& error) {
  ir::fail({.op = "dump"}, "cannot write {}: {}", path.string(), error.message());
}

/// A label may be any text, but has to stay one plain component of a path.
std::string as_file_name(std::string_view label) {
  constexpr std::string_view kPlain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-";
  std::string name(label.substr(0, kMaxNameLength));
  std::ranges::replace_if(name, [&](char letter) { return kPlain.find(letter) == std::string_view::npos; }, '_');
  return name;
}

/// The highest number that starts a name in the folder, so that a second run goes on where the first one stopped.
int64_t last_number_in(const fs::path& folder) {
  int64_t last = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    int number = 0;
    std::from_chars(name.data(), name.data() + name.size(), number);
    last = std::max<int64_t>(last, number);
  }
  return last;
}

fs::path create_subfolder(const fs::path& parent, std::string_view label) {
  try {
    fs::create_directories(parent);
    // Another thread or process may take a name first.
    for (int64_t number = last_number_in(parent) + 1;; ++number) {
      const fs::path folder = parent / fmt::format("{:03}-{}", number, as_file_name(label));
      if (fs::create_directory(folder)) return fs::absolute(folder);
    }
  } catch (const fs::filesystem_error& error) {
    fail_to_write(parent, error.code());
  }
}

void write_file(const fs::path& path, std::string_view text) {
  if (const std::error_code error = publish(path, text, 0666, Durability::Cached)) fail_to_write(path, error);
}

}  // namespace

passes::PassLog open_dump(std::string_view directory, std::string_view label) {
  if (directory.empty()) {
    if (const char* const variable = std::getenv("HAGANE_DUMP")) directory = variable;
  }
  if (directory.empty()) return {};

  const fs::path folder = create_subfolder(directory, label);
  const auto files = std::make_shared<int>(0);  // shared by the log's copies
  const auto report = std::make_shared<Report>(std::string(label));
  passes::PassLog log([=](std::string_view stage, std::string_view extension, std::string_view text) {
    report->add(stage, extension, text);
    if (extension == "json") return write_file(folder / "report.html", report->html());
    write_file(folder / fmt::format("{:02}-{}.{}", ++*files, as_file_name(stage), extension), text);
  });
  log.makes_report = true;
  return log;
}

}  // namespace hagane::codegen
