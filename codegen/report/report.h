#pragma once

#include <mutex>
#include <string>
#include <string_view>
#include <vector>

namespace hagane::codegen {

/// One web page that needs no other file, made of all the stages that a log has recorded. Its script draws the graphs,
/// and finds the differences between passes and each kernel's part of the listings. Any thread may use it.
class Report {
 public:
  explicit Report(std::string title) : title_(std::move(title)) {}

  /// A stage in JSON replaces an earlier one of its name.
  void add(std::string_view stage, std::string_view extension, std::string_view text);
  std::string html() const;

 private:
  struct Stage {
    std::string name;
    std::string extension;
    std::string text;
  };

  std::string title_;
  mutable std::mutex mutex_;
  std::vector<Stage> stages_;
};

}  // namespace hagane::codegen
