#include "codegen/whole_file.h"

#include <fcntl.h>
#include <fmt/core.h>

#include <cerrno>
#include <chrono>
#include <cstdio>
#include <tuple>

namespace hagane::codegen {
namespace {

/// Containers that share a folder have the same thread ids, and so the time is part of the name.
std::string temporary_name(std::string_view path) {
  constexpr size_t kLongestStem = 64;  // the file's own name may be as long as any can be
  const size_t folder = path.rfind('/') + 1;
  return fmt::format("{}.{}-{:x}.tmp", path.substr(0, folder + kLongestStem), gettid(),
                     std::chrono::system_clock::now().time_since_epoch().count());
}

}  // namespace

std::error_code read_into(const Descriptor& file, int64_t offset, std::span<char>& bytes) {
  for (int64_t done = 0; done < std::ssize(bytes);) {
    const ssize_t count = pread(file.number(), bytes.data() + done, bytes.size() - done, offset + done);
    if (count < 0 && errno != EINTR) return {errno, std::generic_category()};
    if (count == 0) bytes = bytes.first(done);
    if (count > 0) done += count;
  }
  return {};
}

std::error_code read_into(const Descriptor& file, std::string& bytes) {
  std::span<char> filled = bytes;
  const std::error_code error = read_into(file, 0, filled);
  bytes.resize(filled.size());
  return error;
}

PendingFile::PendingFile(std::string path, mode_t permissions) : path_(std::move(path)), file_(create(permissions)) {}

PendingFile::~PendingFile() {
  if (file_ && !temporary_.empty()) unlink(temporary_.c_str());
  if (!backup_.empty()) unlink(backup_.c_str());
}

int PendingFile::create(mode_t permissions) {
  int number = -1;
  do {
    temporary_ = temporary_name(path_);
    number = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, permissions);
  } while (number < 0 && errno == EEXIST);
  std::ignore = note(number >= 0);
  return number;
}

std::error_code PendingFile::note(bool has_succeeded) {
  if (!has_succeeded) error_ = {errno, std::generic_category()};
  return error_;
}

std::error_code PendingFile::write(std::string_view bytes) {
  while (!bytes.empty() && !error_) {
    const ssize_t count = ::write(file_.number(), bytes.data(), bytes.size());
    std::ignore = note(count >= 0 || errno == EINTR);
    if (count > 0) bytes.remove_prefix(count);
  }
  return error_;
}

std::error_code PendingFile::sync() { return error_ ? error_ : note(fsync(file_.number()) == 0); }

std::error_code PendingFile::publish() {
  if (!error_ && !note(std::rename(temporary_.c_str(), path_.c_str()) == 0)) temporary_.clear();
  return error_;
}

std::error_code PendingFile::publish_tentatively() {
  if (const std::string name = temporary_name(path_); link(path_.c_str(), name.c_str()) == 0) {
    backup_ = name;
  } else {
    is_first_ = errno == ENOENT;
  }
  return publish();
}

void PendingFile::undo() {
  if (is_first_) unlink(path_.c_str());
  if (!backup_.empty()) std::rename(backup_.c_str(), path_.c_str());
  backup_.clear();  // if even that has failed, it is all that is left of the old file
}

std::error_code publish(const std::string& path, std::string_view bytes, mode_t permissions, Durability durability) {
  PendingFile file(path, permissions);
  if (const std::error_code error = file.write(bytes)) return error;
  if (const std::error_code error = durability == Durability::Synced ? file.sync() : std::error_code()) return error;
  return file.publish();
}

}  // namespace hagane::codegen
