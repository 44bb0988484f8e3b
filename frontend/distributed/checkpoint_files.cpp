#include "frontend/distributed/checkpoint_files.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "codegen/json_limits.h"
#include "frontend/dispatch.h"
#include "frontend/distributed/shards.h"
#include "frontend/files/checksums.h"

namespace hagane::detail {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr const char* kVersionKey = "hagane_checkpoint";
constexpr int kVersion = 1;

std::string path_of_index(const std::string& folder) { return fs::path(folder) / "index.json"; }

std::string name_of_part(int64_t generation, int rank, int ranks) {
  return fmt::format("checkpoint-{}-rank-{}-of-{}.safetensors", generation, rank, ranks);
}

/// The folder's files that are named as ranks name theirs, with their generations.
std::vector<std::pair<fs::path, int64_t>> parts_in(const std::string& folder) {
  std::vector<std::pair<fs::path, int64_t>> parts;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    int64_t generation = 0;
    int rank = 0;
    int ranks = 0;
    // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): the numbers have to give the name again.
    if (std::sscanf(name.c_str(), "checkpoint-%18" SCNd64 "-rank-%9d-of-%9d", &generation, &rank, &ranks) == 3 &&
        name == name_of_part(generation, rank, ranks))
      parts.emplace_back(entry.path(), generation);
  }
  return parts;
}

/// Makes the names that the folder has now outlast a crash, where the file system can.
void sync_names(const std::string& folder) {
  const int descriptor = ::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return;
  ::fsync(descriptor);
  ::close(descriptor);
}

Json parse(const InputFile& file) {
  if (file.size() > codegen::kMaxJsonBytes)
    file.fail("the index has {} bytes, of at most {}", file.size(), codegen::kMaxJsonBytes);
  const std::string text = file.read(0, file.size());
  if (const auto fault = codegen::find_json_fault(text)) file.fail("not the index of a checkpoint: {}", *fault);
  return Json::parse(text);
}

/// The library would convert any number, without a check.
int64_t integer(const InputFile& file, const Json& value, std::string_view role, uint64_t least, uint64_t most) {
  if (!value.is_number_unsigned() || value.get<uint64_t>() < least || value.get<uint64_t>() > most)
    file.fail("not the index of a checkpoint: {} must be an integer from {} to {}", role, least, most);
  return value.get<int64_t>();
}

std::vector<int64_t> sizes_of(const InputFile& file, const std::string& name, const Json& shape) {
  if (!shape.is_array() || shape.size() > ir::kMaxRank)
    file.fail("the shape of {} must be a list of at most {} sizes", quote(name), ir::kMaxRank);
  std::vector<int64_t> sizes;
  for (const Json& size : shape) sizes.push_back(integer(file, size, "a size of " + quote(name), 0, INT64_MAX));
  bytes_needed(file, {.name = name, .dtype = DType::Float64, .shape = sizes});
  return sizes;
}

/// Whether a save that was killed has left it. See PendingFile.
bool is_unfinished(std::string_view name) {
  return (name.starts_with("checkpoint-") || name.starts_with("index.json.")) && name.ends_with(".tmp");
}

}  // namespace

std::optional<CheckpointIndex> CheckpointIndex::read(const std::string& folder) {
  std::error_code error;
  if (!fs::exists(path_of_index(folder), error) && !error) return std::nullopt;
  const InputFile file(path_of_index(folder), current_origin());
  try {
    const Json json = parse(file);
    if (const int64_t version = integer(file, json.at(kVersionKey), kVersionKey, 0, INT64_MAX); version != kVersion)
      file.fail("the checkpoint has version {}, and this Hagane reads version {}", version, kVersion);
    CheckpointIndex index = {integer(file, json.at("generation"), "generation", 0, INT64_MAX),
                             static_cast<int>(integer(file, json.at("ranks"), "ranks", 1, INT32_MAX))};
    for (const auto& [name, entry] : json.at("tensors").items()) {
      const bool is_sharded = entry.at("sharded");
      index.tensors[name] = {sizes_of(file, name, entry.at("shape")), is_sharded};
    }
    return index;
  } catch (const Json::exception& failure) {
    file.fail("not the index of a checkpoint: {}", quote(failure.what()));
  }
}

void CheckpointIndex::commit(const std::string& folder) const {
  Json json = {{kVersionKey, kVersion}, {"generation", generation}, {"ranks", ranks}, {"tensors", Json::object()}};
  for (const auto& [name, entry] : tensors)
    json["tensors"][name] = {{"shape", entry.sizes}, {"sharded", entry.is_sharded}};
  sync_names(folder);
  OutputFile file(path_of_index(folder), current_origin());
  file.write(json.dump() + "\n");
  file.commit();
  sync_names(folder);
  std::error_code ignored;  // the next commit tries again
  for (const auto& [path, other] : parts_in(folder)) {
    if (other != generation) fs::remove(path, ignored);
  }
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    if (is_unfinished(entry.path().filename().native())) fs::remove(entry.path(), ignored);
  }
}

std::string CheckpointIndex::path_of(const std::string& folder, int rank) const {
  return fs::path(folder) / name_of_part(generation, rank, ranks);
}

int64_t next_generation(const std::string& folder) {
  int64_t last = 0;
  for (const auto& [path, generation] : parts_in(folder)) last = std::max(last, generation);
  return last + 1;
}

const StoredArray& CheckpointReader::part(int rank, const std::string& name) {
  const std::string path = index_.path_of(folder_, rank);
  if (!headers_.contains(rank)) {
    SafetensorsHeader header = read_safetensors_header(InputFile(path, current_origin()));
    std::ranges::sort(header.arrays, {}, &StoredArray::name);
    headers_.emplace(rank, std::move(header));
  }
  const auto& [sizes, is_sharded] = index_.tensors.at(name);
  const std::vector<int64_t> wanted = is_sharded ? std::vector{Sharding{{}, sizes}.share(index_.ranks)} : sizes;
  const std::vector<StoredArray>& arrays = headers_.at(rank).arrays;
  const auto found = std::ranges::lower_bound(arrays, name, {}, &StoredArray::name);
  if (found == arrays.end() || found->name != name || found->shape != wanted ||
      (rank > 0 && found->dtype != dtype_of(name)))
    fail("{}: the file does not have {} as the index says", path, quote(name));
  return *found;
}

void CheckpointReader::read(const std::string& name, int64_t start, std::span<std::byte> bytes, int rank) {
  const auto& [sizes, is_sharded] = index_.tensors.at(name);
  const Sharding sharding = {{}, sizes};
  const int64_t share = sharding.share(is_sharded ? index_.ranks : 1);
  const int64_t width = element_size(dtype_of(name));
  while (!bytes.empty() && start < sharding.count()) {
    const int owner = is_sharded ? static_cast<int>(start / share) : rank;
    const int64_t count = std::min({share - start % share, sharding.count() - start, std::ssize(bytes) / width});
    StoredArray stretch = part(owner, name);
    const InputFile file(index_.path_of(folder_, owner), current_origin());
    if (verified_.emplace(owner, name).second) verify_checksum(file, headers_.at(owner), stretch);
    stretch.offset += start % share * width;
    stretch.bytes = count * width;
    read_elements(file, stretch, bytes.data());
    bytes = bytes.subspan(stretch.bytes);
    start += count;
  }
  std::ranges::fill(bytes, std::byte{});
}

}  // namespace hagane::detail
