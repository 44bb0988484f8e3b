// A training state is a safetensors file. Its tensors are "random", and those of each part under the part's name.

#include "frontend/files/training_state.h"

#include "frontend/compile/trace.h"
#include "frontend/core/random.h"
#include "frontend/dispatch.h"
#include "frontend/distributed/averaging.h"
#include "frontend/distributed/shards.h"
#include "frontend/files/checksums.h"
#include "frontend/files/tensor_files.h"
#include "frontend/nn/state.h"

namespace hagane {
namespace {

using detail::fail;
using detail::OpScope;
using detail::tensors_of;

constexpr const char* kVersionKey = "hagane_training_state";
constexpr const char* kVersion = "1";
constexpr std::string_view kLoader = "loader.";

StateDict read_saved(const std::string& path) {
  const detail::InputFile file(path, detail::current_origin());
  const detail::SafetensorsHeader header = read_safetensors_header(file);
  const auto version = header.metadata.find(kVersionKey);
  if (version == header.metadata.end()) file.fail("not a training state; load_safetensors reads plain tensors");
  if (version->second != kVersion) {
    file.fail("the training state has version {}, and this Hagane reads version {}", detail::quote(version->second),
              kVersion);
  }
  StateDict saved;
  for (const detail::StoredArray& array : header.arrays) {
    verify_checksum(file, header, array);
    saved.emplace(array.name, read_tensor(file, array));
  }
  return saved;
}

StateDict whole_tensors_of(const TrainingState& state) {
  StateDict all = tensors_of(state);
  detail::require_no_shards(all);
  return all;
}

}  // namespace

StateDict detail::tensors_of(const TrainingState& state) {
  const auto [seed, used] = reserve_streams(0);
  StateDict all = {{std::string(kRandomState), tensor(std::vector{seed, used})}};
  const auto add = [&](std::string_view prefix, const StateDict& part) {
    for (const auto& [name, value] : part) all.emplace(std::string(prefix) + name, value);
  };
  if (state.model != nullptr) add(kModelState, state.model->state_dict());
  if (state.optimizer != nullptr) add("optimizer.", state.optimizer->state_dict());
  if (state.scaler != nullptr) add("scaler.", state.scaler->state_dict());
  if (state.loader != nullptr) add(kLoader, state.loader->state_dict());
  add("tensors.", state.tensors);
  return all;
}

void detail::restore(const TrainingState& state, const StateDict& own, const StateDict& saved, std::string_view op,
                     Location where) {
  const auto saved_under = [&](std::string_view prefix) {
    StateDict part;
    for (const auto& [name, value] : saved) {
      if (name.starts_with(prefix)) part.emplace(name.substr(prefix.size()), value);
    }
    return part;
  };
  if (state.model != nullptr) {
    const OpScope scope(op, where);
    require_known_versions(*state.model, saved_under(kModelState));
  }
  // The loader is the last that can refuse. It waits for its thread, which may be waiting for an OpScope.
  if (state.loader != nullptr) state.loader->load_state_dict(saved_under(kLoader), where);
  const OpScope scope(op, where);
  load_state(own, saved, true);
  if (state.scaler != nullptr) state.scaler->load_state_dict(state.scaler->state_dict());  // forgets a half-done step
  if (state.model != nullptr) drop_unfinished_batch(*state.model);
  const std::vector<int64_t> random = own.at(std::string(kRandomState)).to_vector<int64_t>();
  resume_streams({random[0], random[1]});
  synchronize();
}

void save_training_state(const TrainingState& state, const std::string& path, Location where) {
  const OpScope scope("save_training_state", where);
  detail::break_graph("the state of the random numbers is read");
  synchronize();
  const StateDict tensors = whole_tensors_of(state);
  save_safetensors(tensors, path, detail::with_checksums(tensors, {{kVersionKey, kVersion}}));
}

void load_training_state(const TrainingState& state, const std::string& path, Location where) {
  StateDict own;
  StateDict saved;
  {
    const OpScope scope("load_training_state", where);
    detail::break_graph("the state of the random numbers is set");
    own = whole_tensors_of(state);
    saved = read_saved(path);
    detail::check_state(own, saved, true);
  }
  detail::restore(state, own, saved, "load_training_state", where);
}

}  // namespace hagane
