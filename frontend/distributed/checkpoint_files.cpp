#include "frontend/distributed/checkpoint_files.h"

#include <fcntl.h>
#include <unistd.h>

#include <cinttypes>
#include <climits>
#include <cstdio>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <utility>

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

Json parse_index(const InputFile& file) {
  if (file.size() > codegen::kMaxJsonBytes)
    file.fail("the index has {} bytes, of at most {}", file.size(), codegen::kMaxJsonBytes);
  const std::string text = file.read(0, file.size());
  if (const auto fault = codegen::find_json_fault(text)) file.fail("not the index of a checkpoint: {}", *fault);
  return Json::parse(text);
}

int64_t integer_in(const InputFile& file, const Json& number) {
  if (!number.is_number_integer()) file.fail("not the index of a checkpoint: {} is no integer", quote(number.dump()));
  return number.get<int64_t>();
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
    const Json json = parse_index(file);
    if (const int64_t version = integer_in(file, json.at(kVersionKey)); version != kVersion)
      file.fail("the checkpoint has version {}, and this Hagane reads version {}", version, kVersion);
    const int64_t ranks = integer_in(file, json.at("ranks"));
    if (ranks < 1 || ranks > INT_MAX) file.fail("a checkpoint cannot be of {} ranks", ranks);
    CheckpointIndex index = {integer_in(file, json.at("generation")), static_cast<int>(ranks)};
    for (const auto& [name, entry] : json.at("tensors").items()) {
      std::vector<int64_t> sizes;
      for (const Json& size : entry.at("shape").get_ref<const Json::array_t&>())
        sizes.push_back(integer_in(file, size));
      if (std::ranges::any_of(sizes, [](int64_t size) { return size < 0; }))
        file.fail("{} has a negative size", quote(name));
      bytes_needed(file, {.name = name, .dtype = DType::Float64, .shape = sizes});
      index.tensors[name] = {sizes, entry.at("sharded")};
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
  if (!files_.contains(rank)) {
    RankFile file = {.header = read_safetensors_header(InputFile(path, current_origin()))};
    for (StoredArray& array : std::exchange(file.header.arrays, {})) file.arrays[array.name] = array;
    files_.emplace(rank, std::move(file));
  }
  const std::map<std::string, StoredArray>& arrays = files_.at(rank).arrays;
  const auto& [sizes, is_sharded] = index_.tensors.at(name);
  const std::vector<int64_t> wanted = is_sharded ? std::vector{Sharding{{}, sizes}.share(index_.ranks)} : sizes;
  const auto found = arrays.find(name);
  if (found == arrays.end() || found->second.shape != wanted || (rank > 0 && found->second.dtype != dtype_of(name)))
    fail("{}: the file does not have {} as the index says", path, quote(name));
  return found->second;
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
    if (RankFile& known = files_.at(owner); known.verified.insert(name).second)
      verify_checksum(file, known.header, stretch);
    stretch.offset += start % share * width;
    stretch.bytes = count * width;
    read_elements(file, stretch, bytes.data());
    bytes = bytes.subspan(stretch.bytes);
    start += count;
  }
  std::ranges::fill(bytes, std::byte{});
}

}  // namespace hagane::detail
