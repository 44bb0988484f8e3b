#pragma once

#include <hagane/training_state.h>

namespace hagane::detail {

inline constexpr std::string_view kRandomState = "random";
inline constexpr std::string_view kModelState = "model.";

/// The parts' own tensors, under the parts' names. Those of the loader and the random state are copies.
StateDict tensors_of(const TrainingState& state);

/// Copies `saved`, which `check_state` has passed, into the parts whose tensors are `own`. No OpScope may be open.
void restore(const TrainingState& state, const StateDict& own, const StateDict& saved, std::string_view op,
             Location where);

}  // namespace hagane::detail
