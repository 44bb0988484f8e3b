#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "codegen/digest.h"

namespace hagane::codegen {

/// Object files that outlive the process. Any number of threads and processes may share a folder. Nothing that goes
/// wrong in `find` or `store` is an error: an entry that is damaged or could be someone else's work is a miss.
///
/// Entries are spread over shards that each get an equal part of the capacity, so that keeping to it takes a look at
/// one small folder and no shared state.
class DiskCache {
 public:
  static constexpr int64_t kDefaultCapacity = int64_t{256} << 20;
  static constexpr int kShards = 256;

  struct Usage {
    int64_t entries = 0;
    int64_t bytes = 0;
  };

  explicit DiskCache(std::filesystem::path folder, int64_t capacity = kDefaultCapacity)
      : folder_(std::move(folder)), capacity_(capacity) {}

  /// The one in HAGANE_CACHE_DIR, or else in the user's cache folder. None if that variable is `off`.
  static std::optional<DiskCache> from_environment();

  const std::filesystem::path& folder() const { return folder_; }
  int64_t capacity() const { return capacity_; }
  /// Where tuning keeps its results unless it is given a file.
  std::filesystem::path tuning_file() const { return folder_ / "tuning.json"; }

  std::optional<std::string> find(const Digest& key) const;
  /// Makes room by dropping the entries of the shard that have gone unused for longest.
  void store(const Digest& key, std::string_view object) const;

  /// Makes the folders that are missing, for this user alone. Gives the reason if nothing can be stored there.
  std::optional<std::string> prepare() const;
  Usage usage() const;
  /// Removes the entries and no other file, and gives what they took. One that cannot be removed is an Error.
  Usage clear() const;

 private:
  std::filesystem::path kernels() const { return folder_ / "kernels"; }
  std::filesystem::path shard(uint64_t number) const;

  std::filesystem::path folder_;
  int64_t capacity_;
};

}  // namespace hagane::codegen
