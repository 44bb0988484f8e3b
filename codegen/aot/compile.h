// From a graph to an object that the C runtime runs. It takes the JIT's way as far as the steps of a Program.
#pragma once

#include <string>
#include <vector>

#include "codegen/cpu/package.h"
#include "codegen/tune/tuning.h"
#include "ir/constraint.h"
#include "runtime/aot/layout.h"

namespace hagane::codegen::aot {

/// How the graph is called. Its last inputs are the weights.
struct Interface {
  std::string symbol;
  std::vector<ir::Constraint> constraints;
  std::vector<int64_t> weight_offsets;  // in their file
  AotWeightsHeader weights;
};

struct Object {
  std::string bytes;
  int kernels = 0;  // the distinct ones
  int tuned_kernels = 0;
};

/// `tuning` may not search.
Object compile(const ir::Graph& graph, const Interface& interface, const cpu::Destination& destination,
               const Tuning& tuning);

}  // namespace hagane::codegen::aot
