// The user's files. Here a failure is an Error.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "codegen/whole_file.h"
#include "ir/diagnostics.h"

namespace hagane::detail {

/// An open file, and the call of the user's that opened it. Every failure names both.
class File {
 public:
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  template <class... Args>
  [[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) const {
    ir::fail(origin_, "{}: {}", path_, fmt::format(format, std::forward<Args>(args)...));
  }

 protected:
  File(std::string path, const ir::Origin& origin) : path_(std::move(path)), origin_(origin) {}
  ~File() = default;

  void require(std::string_view action, std::error_code error) const;
  [[noreturn]] void fail_with_errno(std::string_view action) const;

  std::string path_;
  ir::Origin origin_;
};

/// A regular file that is read straight into the caller's memory. Unlike a mapping, that survives the file being
/// cut short by another process.
class InputFile : public File {
 public:
  InputFile(std::string path, const ir::Origin& origin);

  int64_t size() const { return size_; }
  void read(int64_t offset, int64_t count, void* destination) const;
  std::string read(int64_t offset, int64_t count) const;
  uint64_t read_little_endian(int64_t offset, int bytes) const;

 protected:
  codegen::Descriptor descriptor_;

 private:
  int64_t size_ = 0;
};

/// A file that appears whole or not at all: it is written under a temporary name, which `commit` replaces.
class OutputFile : public File {
 public:
  OutputFile(std::string path, const ir::Origin& origin);

  void write(std::string_view bytes);
  void write_little_endian(uint64_t value, int bytes);
  void commit();

  /// For files that belong together: all reach the disk before any is renamed, and a failure leaves the old ones.
  static void commit_all(std::span<OutputFile* const> files);

 private:
  std::optional<codegen::PendingFile> pending_;
};

/// Text from a file, made short and printable for a message.
std::string quote(std::string_view text);

}  // namespace hagane::detail
