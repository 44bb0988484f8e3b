#include "frontend/files/file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <bit>
#include <cerrno>
#include <cstdlib>
#include <memory>

namespace hagane::detail {
namespace {

static_assert(std::endian::native == std::endian::little, "elements are read and written as they lie in memory");

std::string follow_links(const std::string& path) {
  const std::unique_ptr<char, void (*)(void*)> resolved(::realpath(path.c_str(), nullptr), std::free);
  return resolved ? resolved.get() : path;
}

}  // namespace

void File::require(std::string_view action, std::error_code error) const {
  if (error) fail("cannot {} the file: {}", action, error.message());
}

void File::fail_with_errno(std::string_view action) const {
  fail("cannot {} the file: {}", action, std::generic_category().message(errno));
}

// Without O_NONBLOCK, opening a pipe that has no writer would wait for ever.
InputFile::InputFile(std::string path, const ir::Origin& origin)
    : File(std::move(path), origin), descriptor_(::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  struct stat status{};
  if (!descriptor_ || ::fstat(descriptor_.number(), &status) != 0) fail_with_errno("open");
  if (!S_ISREG(status.st_mode)) fail("not a regular file");
  size_ = status.st_size;
}

void InputFile::read(int64_t offset, int64_t count, void* destination) const {
  std::span bytes(static_cast<char*>(destination), count);
  require("read", read_into(descriptor_, offset, bytes));
  if (std::ssize(bytes) < count) fail("the file is truncated: it ends before byte {}", offset + count);
}

std::string InputFile::read(int64_t offset, int64_t count) const {
  if (count > size_ - offset)
    fail("the file is truncated: it has {} bytes, but needs {}", size_, static_cast<uint64_t>(offset) + count);
  std::string bytes(count, '\0');
  read(offset, count, bytes.data());
  return bytes;
}

uint64_t InputFile::read_little_endian(int64_t offset, int bytes) const {
  uint64_t value = 0;
  read(offset, bytes, &value);
  return value;
}

OutputFile::OutputFile(std::string path, const ir::Origin& origin) : File(std::move(path), origin) {
  const std::string target = follow_links(path_);
  struct stat replaced{};
  const bool exists = ::stat(target.c_str(), &replaced) == 0;
  if (exists && !S_ISREG(replaced.st_mode)) fail("not a regular file");
  require("create", pending_.emplace(target, exists ? replaced.st_mode & ACCESSPERMS : DEFFILEMODE).error());
}

void OutputFile::write(std::string_view bytes) { require("write", pending_->write(bytes)); }

void OutputFile::write_little_endian(uint64_t value, int bytes) {
  write({reinterpret_cast<const char*>(&value), static_cast<size_t>(bytes)});
}

void OutputFile::commit() {
  require("write", pending_->sync());
  require("replace", pending_->publish());
}

void OutputFile::commit_all(std::span<OutputFile* const> files) {
  for (OutputFile* file : files) file->require("write", file->pending_->sync());
  for (size_t i = 0; i < files.size(); ++i) {
    codegen::PendingFile& pending = *files[i]->pending_;
    const std::error_code error = i + 1 < files.size() ? pending.publish_tentatively() : pending.publish();
    for (size_t earlier = 0; error && earlier < i; ++earlier) files[earlier]->pending_->undo();
    files[i]->require("replace", error);
  }
}

std::string quote(std::string_view text) {
  constexpr size_t kLongest = 200;
  std::string quoted = "\"";
  for (const char c : text.substr(0, kLongest)) quoted += static_cast<unsigned char>(c) < ' ' ? '?' : c;
  return quoted + (text.size() > kLongest ? "...\"" : "\"");
}

}  // namespace hagane::detail
