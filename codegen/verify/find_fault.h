#pragma once

#include <span>
#include <string>
#include <vector>

#include "codegen/linked_program.h"

namespace hagane::codegen {

/// A call that has been made.
struct CallRecord {
  std::vector<ir::Array> inputs;   // as they were before it
  std::vector<ir::Array> results;  // the outputs, then the inputs that it updates
  std::span<const int64_t> symbols;
  runtime::cuda::StreamHandle stream = nullptr;
};

/// Makes the call again, on copies and a kernel at a time, and names the first kernel that is wrong, or else whatever
/// is to blame. It is empty if rounding explains the results.
std::string find_fault(const LinkedProgram& program, const ir::Graph& captured, const CallRecord& call);

}  // namespace hagane::codegen
