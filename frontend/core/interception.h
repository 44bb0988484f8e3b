#pragma once

#include "frontend/core/tape.h"

namespace hagane {
class DispatchMode;
}

namespace hagane::detail {

/// Shows a new node to this thread's dispatch modes, and then to the `handler` of its wrapped operands, if there are
/// any. Gives its `results` with the values that those have chosen.
std::vector<Variable> intercept(const Value& first, std::vector<Variable> results,
                                const std::shared_ptr<DispatchMode>& handler);

}  // namespace hagane::detail
