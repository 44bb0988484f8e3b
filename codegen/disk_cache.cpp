#include "codegen/disk_cache.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <tuple>
#include <vector>

#include "codegen/whole_file.h"
#include "ir/diagnostics.h"

namespace hagane::codegen {
namespace {

namespace fs = std::filesystem;

constexpr size_t kDigestDigits = 32;
constexpr int64_t kDiskBlock = 4096;

/// An entry starts with this. It covers the key, so that a sound entry under another's name is a miss too.
std::string checksum(const Digest& key, std::string_view object) {
  return to_string(digest(to_string(key) + to_string(digest(object))));
}

/// Entries are code that this process will run.
bool is_private(const struct stat& status) {
  return status.st_uid == geteuid() && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

bool make_private_folders(const fs::path& folder) {
  const auto make = [&] { return mkdir(folder.c_str(), S_IRWXU) == 0 || errno == EEXIST; };
  return make() ||
         (errno == ENOENT && folder.has_parent_path() && make_private_folders(folder.parent_path()) && make());
}

int64_t bytes_on_disk(int64_t size) { return std::max<int64_t>((size + kDiskBlock - 1) / kDiskBlock, 1) * kDiskBlock; }

struct Entry {
  fs::path path;
  int64_t bytes;
  std::pair<int64_t, int64_t> last_use;
};

/// With the temporary files that killed processes have left, which age out like the others.
std::vector<Entry> entries_in(const fs::path& shard) {
  std::vector<Entry> entries;
  std::error_code error;
  for (fs::directory_iterator next(shard, error); !error && next != fs::directory_iterator(); next.increment(error)) {
    const std::string name = next->path().filename();
    const bool is_ours = name.find_first_not_of("0123456789abcdef") == kDigestDigits &&
                         (name.ends_with(".kernel") || name.ends_with(".tmp"));
    struct stat status{};
    if (!is_ours || lstat(next->path().c_str(), &status) != 0 || S_ISDIR(status.st_mode)) continue;
    entries.push_back({next->path(), bytes_on_disk(status.st_size), {status.st_mtim.tv_sec, status.st_mtim.tv_nsec}});
  }
  return entries;
}

void shrink(const fs::path& shard, int64_t room) {
  std::vector<Entry> entries = entries_in(shard);
  std::ranges::sort(entries, std::greater(), &Entry::last_use);
  for (const Entry& entry : entries) {
    room -= entry.bytes;
    if (room < 0) unlink(entry.path.c_str());
  }
}

std::string file_name(const Digest& key) { return to_string(key) + ".kernel"; }

fs::path path_in(const char* variable) {
  const char* const value = secure_getenv(variable);
  return value != nullptr ? value : "";
}

}  // namespace

std::optional<DiskCache> DiskCache::from_environment() {
  const fs::path named = path_in("HAGANE_CACHE_DIR");
  if (named == "off") return std::nullopt;
  if (!named.empty()) return DiskCache(named);
  if (const fs::path caches = path_in("XDG_CACHE_HOME"); caches.is_absolute()) return DiskCache(caches / "hagane");
  if (const fs::path home = path_in("HOME"); home.is_absolute()) return DiskCache(home / ".cache" / "hagane");
  return std::nullopt;
}

fs::path DiskCache::shard(uint64_t number) const { return kernels() / fmt::format("{:02x}", number % kShards); }

std::optional<std::string> DiskCache::find(const Digest& key) const {
  const fs::path path = shard(key.low) / file_name(key);
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
  struct stat status{};
  if (!file || fstat(file.number(), &status) != 0) return std::nullopt;
  if (!S_ISREG(status.st_mode) || !is_private(status) || status.st_size > capacity_ / kShards) return std::nullopt;

  std::string bytes(status.st_size, '\0');
  if (read_into(file, bytes) || bytes.size() < kDigestDigits) return std::nullopt;
  std::string object = bytes.substr(kDigestDigits);
  if (!bytes.starts_with(checksum(key, object))) return std::nullopt;
  futimens(file.number(), nullptr);
  return object;
}

void DiskCache::store(const Digest& key, std::string_view object) const {
  const std::string bytes = checksum(key, object).append(object);
  const int64_t room = capacity_ / kShards - bytes_on_disk(std::ssize(bytes));
  const fs::path folder = shard(key.low);
  if (room < 0 || prepare() || !make_private_folders(folder)) return;
  shrink(folder, room);
  std::ignore = publish(folder / file_name(key), bytes, S_IRUSR | S_IWUSR, Durability::Cached);
}

std::optional<std::string> DiskCache::prepare() const {
  const fs::path folder = kernels();
  struct stat status{};
  if (!make_private_folders(folder) || stat((folder / "").c_str(), &status) != 0 || access(folder.c_str(), W_OK) != 0) {
    return fmt::format("cannot write to {}: {}", folder.string(), std::generic_category().message(errno));
  }
  if (!is_private(status)) return fmt::format("other users can write to {}", folder.string());
  return std::nullopt;
}

DiskCache::Usage DiskCache::usage() const {
  Usage usage;
  for (int number = 0; number < kShards; ++number) {
    for (const Entry& entry : entries_in(shard(number))) usage = {usage.entries + 1, usage.bytes + entry.bytes};
  }
  return usage;
}

DiskCache::Usage DiskCache::clear() const {
  Usage removed;
  for (int number = 0; number < kShards; ++number) {
    for (const Entry& entry : entries_in(shard(number))) {
      std::error_code error;
      if (fs::remove(entry.path, error)) removed = {removed.entries + 1, removed.bytes + entry.bytes};
      if (error) ir::fail({"cache"}, "cannot remove {}: {}", entry.path.string(), error.message());
    }
    rmdir(shard(number).c_str());
  }
  return removed;
}

}  // namespace hagane::codegen
