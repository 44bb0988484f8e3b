#pragma once

#include <hagane/tensor.h>

#include "frontend/core/tape.h"

namespace hagane::detail {

/// What is done with the gradient at a result of a tape node, once all of it has arrived.
struct Hook {
  uint64_t id;
  int result;
  Device device;
  std::function<Tensor(const Tensor&)> call;  // the user's, or else
  std::weak_ptr<Base> retained;               // the gradient is added to the grad of this
};

/// A change makes new Hooks, so that one may remove itself while it runs.
struct Hooks {
  uint64_t stamp;
  std::vector<Hook> all;
};

/// Those that retain a gradient come last.
void run_hooks(const Hooks& hooks, std::vector<Variable>& gradients);

struct TensorImpl;
/// Whether a view, or one that it was made from, has hooks. Those of its base do not count.
bool has_hooks_of_a_view(const TensorImpl& tensor);

/// Moves the hook that retains the base's grad, if it has one, on to its new edge.
void move_retention(const std::shared_ptr<Base>& base, const Edge& from);

}  // namespace hagane::detail
