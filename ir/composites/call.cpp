#include "ir/callee.h"
#include "ir/composites/expansions.h"

namespace hagane::ir::expansion {

Terms call(const Terms& operands, const Attributes& attributes) {
  const CalleeRef& callee = attributes[attr::kCallee];
  Terms results(callee->result_types().size());
  for (int64_t result = 0; result < std::ssize(results); ++result) {
    results[result] = operands[0].emit(
        Op::Invoke, operands, {attr::kCallee(callee), attr::kResult(result), attr::kSizes(attributes[attr::kSizes])});
  }
  return results;
}

}  // namespace hagane::ir::expansion
