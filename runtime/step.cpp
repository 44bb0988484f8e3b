#include "runtime/step.h"

#include <algorithm>

namespace hagane::runtime {

void report_failure(const Step& step, const Status& status) {
  const auto check = std::ranges::find(step.checks, status.check, &Check::id);
  ir::ensure(check != step.checks.end(), "a kernel failed a check that it does not have");
  if (check->kind == Check::Kind::Division) ir::fail(check->origin, "integer division by zero");
  try {
    ir::fail(check->origin, "index {} is out of range for size {}", status.value, status.bound);
  } catch (const Error& error) {
    throw IndexFailure(error.what());
  }
}

}  // namespace hagane::runtime
