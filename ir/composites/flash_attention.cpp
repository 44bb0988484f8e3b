#include "ir/composites/expansions.h"

namespace hagane::ir::expansion {
namespace {

Terms one_of(const Terms& results, const Attributes& attributes) {
  const int64_t result = attributes[attr::kResult];
  if (result < 0 || result >= std::ssize(results)) fail(results[0].origin(), "has no result {}", result);
  return {results[result].emit(Op::Permute, {results[result]}, {attr::kAxes(attributes[attr::kAxes])})};
}

}  // namespace

Terms flash_attention(const Terms& operands, const Attributes& attributes) {
  return one_of(attention(operands, attributes), attributes);
}

Terms flash_attention_backward(const Terms& operands, const Attributes& attributes) {
  Terms gradients = attention_backward(operands, attributes);
  gradients.pop_back();  // that of the bias is as large as the weights
  return one_of(gradients, attributes);
}

}  // namespace hagane::ir::expansion
