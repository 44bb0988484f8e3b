#pragma once

#include <vector>

#include "tools/command/compiled_model.h"

namespace hagane::command {

enum class Reference : uint8_t { None, Interpreter, Cpu };

/// What the first call, which is yet to be made, must give.
std::vector<ir::Array> expected_results(const CompiledModel& compiled, Reference reference);

/// Prints how far each result is from what was expected. It is an Error if that is more than rounding explains.
void verify(const CompiledModel& model, std::span<const ir::Array> expected);

}  // namespace hagane::command
