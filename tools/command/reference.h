#pragma once

#include <vector>

#include "tools/command/compiled_model.h"

namespace hagane::command {

enum class Reference : uint8_t { None, Interpreter, Cpu };

/// What the first call is given, and what it must give.
struct Expected {
  Reference reference;
  std::vector<ir::Array> inputs;
  std::vector<ir::Array> results;
};

/// That call is yet to be made.
Expected expect(const CompiledModel& compiled, Reference reference);

/// Prints how far each result is from what was expected. It is an Error if that is more than rounding is likely to
/// explain, which against the interpreter names the first kernel that is wrong.
void verify(const CompiledModel& model, Expected call);

}  // namespace hagane::command
