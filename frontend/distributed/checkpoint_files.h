// A checkpoint's folder. Each rank has a safetensors file with its shards and its random state, and that of rank 0 also
// has the tensors that are whole. `index.json` names the generation of files that is complete, and each tensor's shape.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>

#include "frontend/files/safetensors.h"

namespace hagane::detail {

struct CheckpointIndex {
  struct Entry {
    std::vector<int64_t> sizes;  // of the whole
    bool is_sharded;
  };

  int64_t generation = 0;
  int ranks = 1;
  std::map<std::string, Entry> tensors = {};

  /// Nothing if the folder has none. These need an OpScope.
  static std::optional<CheckpointIndex> read(const std::string& folder);
  /// Once it returns, the checkpoint survives a crash, and the files of all other saves, finished or not, are gone.
  void commit(const std::string& folder) const;

  std::string path_of(const std::string& folder, int rank) const;
};

/// A generation that no file in the folder has, complete or not.
int64_t next_generation(const std::string& folder);

/// Reads any stretch of any tensor, from whichever files have it.
class CheckpointReader {
 public:
  CheckpointReader(std::string folder, CheckpointIndex index) : folder_(std::move(folder)), index_(std::move(index)) {}

  const CheckpointIndex& index() const { return index_; }
  DType dtype_of(const std::string& name) { return part(0, name).dtype; }
  /// The elements from `start` on, and zeros past the last. One that is not sharded comes from the file of `rank`.
  void read(const std::string& name, int64_t start, std::span<std::byte> bytes, int rank = 0);

 private:
  /// Checked against the index.
  const StoredArray& part(int rank, const std::string& name);

  std::string folder_;
  CheckpointIndex index_;
  std::map<int, SafetensorsHeader> headers_;        // by rank, with their arrays sorted by name
  std::set<std::pair<int, std::string>> verified_;  // the parts whose checksums have been compared
};

}  // namespace hagane::detail
