#include "codegen/whole_file.h"

#include <fcntl.h>
#include <fmt/core.h>

#include <cerrno>
#include <chrono>
#include <cstdio>

namespace hagane::codegen {
namespace {

std::error_code last_error() { return {errno, std::generic_category()}; }

bool write_all(const Descriptor& file, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(file.number(), bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) bytes.remove_prefix(count);
  }
  return true;
}

}  // namespace

std::error_code read_into(const Descriptor& file, std::string& bytes) {
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t count = read(file.number(), bytes.data() + done, bytes.size() - done);
    if (count < 0 && errno != EINTR) return last_error();
    if (count == 0) bytes.resize(done);
    if (count > 0) done += count;
  }
  return {};
}

std::error_code publish(const std::filesystem::path& path, std::string_view bytes, mode_t permissions,
                        Durability durability) {
  // Containers that share a folder have the same thread ids, and so the time is part of the name.
  const std::string temporary = fmt::format("{}.{}-{:x}.tmp", path.string(), gettid(),
                                            std::chrono::system_clock::now().time_since_epoch().count());
  const Descriptor file(open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, permissions));
  if (!file) return last_error();
  if (write_all(file, bytes) && (durability == Durability::Cached || fsync(file.number()) == 0) &&
      std::rename(temporary.c_str(), path.c_str()) == 0) {
    return {};
  }
  const std::error_code error = last_error();
  unlink(temporary.c_str());
  return error;
}

}  // namespace hagane::codegen
