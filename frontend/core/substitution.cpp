#include "frontend/core/substitution.h"

namespace hagane::detail {

const Tensor* Substitution::of(const TensorImpl& tensor) {
  Substitution* next = innermost_;
  const Pause pause;
  for (; next != nullptr; next = next->outer_) {
    if (const Tensor* found = next->find(tensor)) return found;
  }
  return nullptr;
}

}  // namespace hagane::detail
