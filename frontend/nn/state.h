#pragma once

#include <hagane/module.h>

namespace hagane::detail {

/// A base of modules whose buffer "version" says what the others mean.
struct VersionedState {
  int version;
};

/// Throws if `source` has another version for one of the modules.
void require_known_versions(nn::Module& model, const StateDict& source);

/// Throws if `load_state` would.
nn::IncompatibleKeys check_state(const StateDict& destination, const StateDict& source, bool strict);

/// Copies each tensor of `source` into the one of its name in `destination`. All is checked before the first copy.
nn::IncompatibleKeys load_state(const StateDict& destination, const StateDict& source, bool strict);

/// Drops their gradients, or else fills those with zeros.
void zero_gradients(const std::vector<Tensor>& parameters, bool set_to_none);

}  // namespace hagane::detail
