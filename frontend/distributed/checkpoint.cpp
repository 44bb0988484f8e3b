#include <hagane/data_parallel.h>
#include <hagane/ops.h>

#include <filesystem>

#include "frontend/compile/trace.h"
#include "frontend/distributed/checkpoint_files.h"
#include "frontend/distributed/shards.h"
#include "frontend/files/checksums.h"
#include "frontend/files/training_state.h"
#include "frontend/nn/state.h"

namespace hagane::distributed {
namespace {

using namespace detail;

/// Runs `action` on each rank. If it throws on any, all throw.
void together(ProcessGroup group, const std::function<void()>& action) {
  std::string failure;
  try {
    action();
  } catch (const Error& error) {
    failure = error.what();
  } catch (const std::exception& error) {
    failure = fmt::format("{}: {}", current_origin().op, error.what());
  }
  const std::vector<int64_t> own = {failure.empty() ? -1 : group.rank()};
  const auto culprit = all_reduce(tensor(own), ReduceOp::Max, group).item<int64_t>();
  if (!failure.empty()) throw Error(failure);
  if (culprit >= 0) fail("rank {} has failed, and says why", culprit);
}

CheckpointIndex::Entry entry_of(const std::string& name, const Tensor& tensor, ProcessGroup group) {
  if (!tensor.defined()) fail("{} is undefined", quote(name));
  const Sharding* const sharding = sharding_of(tensor);
  if (sharding != nullptr && sharding->group != group) fail("{} is sharded over another process group", quote(name));
  return {sharding != nullptr ? sharding->sizes : tensor.sizes().vec(), sharding != nullptr};
}

/// Only rank 0 writes what is not known as a shard, and a copy of a shard is not.
void require_no_copies_of_shards(const TrainingState& state, ProcessGroup group) {
  const auto is_shard = [](const Tensor& tensor) { return tensor.defined() && sharding_of(tensor) != nullptr; };
  if (state.tensors.empty() || std::ranges::none_of(tensors_of(state), is_shard, &StateDict::value_type::second))
    return;
  for (const auto& entry : state.tensors) {
    if (!entry.second.defined() || is_shard(entry.second)) continue;
    const Tensor own = entry.second.detach();
    const Tensor first = broadcast(own, 0, group);
    together(group, [&] {
      if (((own != first) & ~(isnan(own) & isnan(first))).any().item<bool>())
        fail("{} differs between rank 0 and rank {}, and is not a shard; gather it first", quote(entry.first),
             group.rank());
    });
  }
}

/// What `own` is to become. A rank that did not exist keeps its random state.
StateDict read_like(const StateDict& own, CheckpointReader& reader, ProcessGroup group) {
  const CheckpointIndex& index = reader.index();
  StateDict saved;
  for (const auto& [name, entry] : index.tensors) {
    const auto found = own.find(name);
    if (found == own.end()) {
      saved[name] = {};
      continue;
    }
    const auto [sizes, is_sharded] = entry_of(name, found->second, group);
    if (sizes != entry.sizes)
      fail("{} has the shape {}, but was saved with {}", quote(name), ir::to_string(sizes), ir::to_string(entry.sizes));
    const int source = name == kRandomState ? group.rank() : 0;
    const int64_t start = is_sharded ? group.rank() * static_cast<int64_t>(found->second.numel()) : 0;
    const auto fill = [&](std::span<std::byte> bytes) { reader.read(found->first, start, bytes, source); };
    saved[name] =
        source < index.ranks ? tensor_from_bytes(reader.dtype_of(name), found->second.sizes(), fill) : found->second;
  }
  check_state(own, saved, true);
  return saved;
}

}  // namespace

void save_checkpoint(const TrainingState& state, const std::string& folder, ProcessGroup group, Location where) {
  const OpScope scope("save_checkpoint", where);
  break_graph("a checkpoint is saved");
  require_no_copies_of_shards(state, group);
  CheckpointIndex index = {.ranks = group.size()};
  together(group, [&] {
    synchronize();
    if (group.rank() != 0) return;
    std::filesystem::create_directories(folder);
    index.generation = next_generation(folder);
  });
  index.generation = broadcast(tensor(std::vector{index.generation}), 0, group).item<int64_t>();
  together(group, [&] {
    StateDict own;
    for (const auto& [name, value] : tensors_of(state)) {
      const CheckpointIndex::Entry& entry = index.tensors[name] = entry_of(name, value, group);
      if (entry.is_sharded || group.rank() == 0 || name == kRandomState) own[name] = value;
    }
    write_safetensors(own, index.path_of(folder, group.rank()), with_checksums(own));
  });
  together(group, [&] {
    if (group.rank() != 0) return;
    for (int rank = 0; rank < group.size(); ++rank) {
      if (!std::filesystem::exists(index.path_of(folder, rank)))
        fail("rank 0 cannot see what rank {} has written to {}; all have to share it", rank, folder);
    }
    index.commit(folder);
  });
}

bool load_checkpoint(const TrainingState& state, const std::string& folder, ProcessGroup group, Location where) {
  StateDict own;
  StateDict saved;
  {
    const OpScope scope("load_checkpoint", where);
    break_graph("a checkpoint is loaded");
    std::optional<CheckpointIndex> index;
    together(group, [&] { index = CheckpointIndex::read(folder); });
    const int64_t generation = index ? index->generation : -1;
    const auto first = broadcast(tensor(std::vector{generation}), 0, group).item<int64_t>();
    together(group, [&] {
      if (generation != first)
        fail("{} differs between rank 0 and rank {}; all have to share it", folder, group.rank());
      if (!index) return;
      CheckpointReader reader(folder, *index);
      own = tensors_of(state);
      saved = read_like(own, reader, group);
    });
    if (!index) return false;
  }
  restore(state, own, saved, "load_checkpoint", where);
  return true;
}

void merge_checkpoint(const std::string& folder, const std::string& path, Location where) {
  constexpr int64_t kBytesAtOnce = 16 << 20;
  const OpScope scope("merge_checkpoint", where);
  const std::optional<CheckpointIndex> index = CheckpointIndex::read(folder);
  if (!index) fail("{} has no checkpoint", folder);
  CheckpointReader reader(folder, *index);
  SafetensorsHeader header;
  for (const auto& [name, entry] : index->tensors) {
    if (!name.starts_with(kModelState)) continue;
    const DType dtype = reader.dtype_of(name);
    header.arrays.push_back({.name = name.substr(kModelState.size()),
                             .dtype = dtype,
                             .shape = entry.sizes,
                             .bytes = Sharding{{}, entry.sizes}.count() * element_size(dtype)});
  }
  if (header.arrays.empty()) fail("the checkpoint in {} has no model", folder);

  OutputFile file(path, current_origin());
  write_safetensors_header(file, header);
  std::string bytes;
  for (const StoredArray& array : header.arrays) {
    for (int64_t done = 0; done < array.bytes; done += kBytesAtOnce) {
      bytes.resize(std::min(kBytesAtOnce, array.bytes - done));
      reader.read(std::string(kModelState) + array.name, done / element_size(array.dtype),
                  std::as_writable_bytes(std::span(bytes)));
      file.write(bytes);
    }
  }
  file.commit();
}

}  // namespace hagane::distributed
