// Files that are read in one go, and that appear whole or not at all. Failures are codes, since a cache ignores them.
#pragma once

#include <sys/types.h>
#include <unistd.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <system_error>

namespace hagane::codegen {

/// Closes a file descriptor, which may be the -1 of a failed `open`.
class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  explicit operator bool() const { return number_ >= 0; }
  int number() const { return number_; }

 private:
  int number_;
};

/// Fills `bytes` from the file, and shortens it if the file ends first.
std::error_code read_into(const Descriptor& file, int64_t offset, std::span<char>& bytes);
std::error_code read_into(const Descriptor& file, std::string& bytes);

/// A file under a temporary name, which starts as that of `path` does and ends in ".tmp". Unless it is published,
/// nothing is left of it. After a failure, each step gives that failure.
class PendingFile {
 public:
  PendingFile(std::string path, mode_t permissions);
  ~PendingFile();
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;

  std::error_code error() const { return error_; }
  std::error_code write(std::string_view bytes);
  std::error_code sync();
  std::error_code publish();

  /// As `publish`, but `undo` can bring back what was there, if the file system has hard links.
  std::error_code publish_tentatively();
  void undo();

 private:
  int create(mode_t permissions);
  std::error_code note(bool has_succeeded);

  std::string path_;
  std::string temporary_;
  std::string backup_;
  bool is_first_ = false;  // nothing was at the path
  std::error_code error_;
  Descriptor file_;
};

enum class Durability : bool { Cached, Synced };

std::error_code publish(const std::string& path, std::string_view bytes, mode_t permissions, Durability durability);

}  // namespace hagane::codegen
