#pragma once

#include <map>
#include <vector>

#include "codegen/verify/find_fault.h"

namespace hagane::codegen {

/// All that a program's kernels store in a call. Values are numbered as in its plan.
struct Rehearsal {
  /// Those that are a node of the graph, as their last writer left them and in that node's type.
  std::map<int, ir::Array> values;
  std::vector<int> last_writers;  // of all values; -1 for an input
  std::vector<ir::Array> results;
};

/// Repeats a call in memory of its own, a step at a time.
Rehearsal rehearse(const LinkedProgram& program, const CallRecord& call);

}  // namespace hagane::codegen
