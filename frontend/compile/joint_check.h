#pragma once

#include "frontend/core/executable.h"

namespace hagane::detail {

/// Verify mode holds each half of a split function against the interpreter, but passes have run before the split. This
/// verifies those too, by running the joint graph whole, on tangents of its own.
class JointCheck {
 public:
  /// The last inputs of the graph are its tangents.
  JointCheck(const ir::Graph& joint, Site site, int tangents);

  /// It takes the inputs of the forward half, and writes none of them.
  void run(std::vector<void*> inputs, std::span<const int64_t> symbols) const;

 private:
  std::vector<ir::TensorType> tangents_;
  std::vector<ir::TensorType> results_;
  Executable program_;
};

}  // namespace hagane::detail
