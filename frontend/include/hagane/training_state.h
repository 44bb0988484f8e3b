// Saving a training run in one file, and resuming it with the same bits as if it had gone on.
#pragma once

#include <hagane/amp.h>
#include <hagane/data.h>
#include <hagane/module.h>

namespace hagane {

/// The parts of a run. Any may be left out. The state of the random numbers always belongs to it.
struct TrainingState {
  nn::Module* model = nullptr;
  optim::Optimizer* optimizer = nullptr;
  GradScaler* scaler = nullptr;
  DataLoader* loader = nullptr;
  /// Any other tensors, such as a count of steps or a second optimizer's `state_dict()`. Loading writes into them.
  StateDict tensors = {};
};

/// Writes a safetensors file, which replaces the one at `path` whole or not at all. Gradients are not saved.
void save_training_state(const TrainingState& state, const std::string& path, Location where = Location::current());

/// Copies the file's values in. If it is damaged, or its parts, names or shapes differ, it throws and changes nothing.
void load_training_state(const TrainingState& state, const std::string& path, Location where = Location::current());

}  // namespace hagane
