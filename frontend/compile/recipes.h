#pragma once

#include "frontend/compile/entry.h"

namespace hagane::detail {

/// What a trace leaves behind, and the values and edges that the program needs to make it.
struct Outcome {
  struct Tangent {
    Edge edge;
    ir::TensorType type;
  };

  Recipes recipes;
  std::vector<Value> outputs;     // one for each new storage
  std::vector<Tangent> tangents;  // where a gradient can come in and reach an input
};

Outcome describe_outcome(const Trace& trace, const Items& results);

}  // namespace hagane::detail
