#include "frontend/files/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <bit>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <system_error>

namespace hagane::detail {
namespace {

static_assert(std::endian::native == std::endian::little, "elements are read and written as they lie in memory");

std::string follow_links(const std::string& path) {
  const std::unique_ptr<char, void (*)(void*)> resolved(::realpath(path.c_str(), nullptr), std::free);
  return resolved ? resolved.get() : path;
}

std::string temporary_beside(const std::string& path) {
  static std::atomic<uint64_t> count = 0;
  return fmt::format("{}.hagane-{}-{}.tmp", path.substr(0, path.rfind('/') + 1), ::getpid(), count++);
}

}  // namespace

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

void File::fail_with_errno(std::string_view action) const {
  fail("cannot {} the file: {}", action, std::generic_category().message(errno));
}

InputFile::InputFile(std::string path, const ir::Origin& origin) : File(std::move(path), origin) {
  // Opening a pipe that has no writer would otherwise wait for ever.
  descriptor_ = ::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  struct stat status{};
  if (descriptor_ < 0 || ::fstat(descriptor_, &status) != 0) fail_with_errno("open");
  if (!S_ISREG(status.st_mode)) fail("not a regular file");
  size_ = status.st_size;
}

void InputFile::read(int64_t offset, int64_t count, void* destination) const {
  for (int64_t done = 0; done < count;) {
    const ssize_t got = ::pread(descriptor_, static_cast<char*>(destination) + done, count - done, offset + done);
    if (got == 0) fail("the file is truncated: it ends before byte {}", offset + count);
    if (got < 0 && errno != EINTR) fail_with_errno("read");
    if (got > 0) done += got;
  }
}

std::string InputFile::read(int64_t offset, int64_t count) const {
  if (count > size_ - offset) fail("the file is truncated: it has {} bytes, but needs {}", size_, offset + count);
  std::string bytes(count, '\0');
  read(offset, count, bytes.data());
  return bytes;
}

uint64_t InputFile::read_little_endian(int64_t offset, int bytes) const {
  uint64_t value = 0;
  read(offset, bytes, &value);
  return value;
}

OutputFile::OutputFile(std::string path, const ir::Origin& origin)
    : File(std::move(path), origin), target_(follow_links(path_)) {
  struct stat replaced{};
  const bool exists = ::stat(target_.c_str(), &replaced) == 0;
  if (exists && !S_ISREG(replaced.st_mode)) fail("not a regular file");
  do {
    temporary_ = temporary_beside(target_);
    const mode_t mode = exists ? replaced.st_mode & 0777 : 0666;
    descriptor_ = ::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
  } while (descriptor_ < 0 && errno == EEXIST);
  if (descriptor_ < 0) fail_with_errno("create");
}

OutputFile::~OutputFile() {
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

void OutputFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) fail_with_errno("write");
    if (written > 0) bytes.remove_prefix(written);
  }
}

void OutputFile::write_little_endian(uint64_t value, int bytes) {
  write({reinterpret_cast<const char*>(&value), static_cast<size_t>(bytes)});
}

void OutputFile::commit() {
  if (::fsync(descriptor_) != 0) fail_with_errno("write");
  if (std::rename(temporary_.c_str(), target_.c_str()) != 0) fail_with_errno("replace");
  temporary_.clear();
}

std::string quote(std::string_view text) {
  constexpr size_t kLongest = 200;
  std::string quoted = "\"";
  for (const char c : text.substr(0, kLongest)) quoted += static_cast<unsigned char>(c) < ' ' ? '?' : c;
  return quoted + (text.size() > kLongest ? "...\"" : "\"");
}

}  // namespace hagane::detail
