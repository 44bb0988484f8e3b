#include "frontend/core/substitution.h"

#include "frontend/core/context.h"

namespace hagane::detail {

const Tensor* Substitution::of(const TensorImpl& tensor) {
  Substitution* next = innermost_;
  const ScopedValue<Substitution*> suspended(innermost_, nullptr);
  for (; next != nullptr; next = next->outer_) {
    if (const Tensor* found = next->find(tensor)) return found;
  }
  return nullptr;
}

}  // namespace hagane::detail
