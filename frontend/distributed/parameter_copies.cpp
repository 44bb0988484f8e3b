#include "frontend/distributed/parameter_copies.h"

#include <hagane/autograd.h>
#include <hagane/ops.h>

#include "frontend/core/enclosure.h"
#include "frontend/core/substitution.h"
#include "frontend/core/tensor_impl.h"
#include "frontend/distributed/shards.h"

namespace hagane::detail {

void ParameterCopies::add(const ParallelModel::Parameter& parameter, const Tensor& copy) {
  copies_.push_back({&parameter, copy, watch_version(*Access::impl(copy)->storage).version});
}

void ParameterCopies::write_back() {
  const Substitution::Pause pause;
  const OutsideEnclosures outside;
  const NoGradGuard no_grad;
  for (auto& [parameter, tensor, version] : copies_) {
    Storage& storage = *Access::impl(tensor)->storage;
    if (version->overwritten_by == 0 && !storage.is_exposed) continue;
    version = watch_version(storage).version;
    const Tensor& own = parameter->tensor;
    const Tensor part = model_.stage == 0 ? tensor : rows_of_shards(tensor, model_.group)[model_.group.rank()];
    // Elements that the write has left alone keep the precision that the copy lacks.
    own.copy_(part.dtype() == own.dtype() ? part : where(part == own.to(part.dtype()), own, part.to(own.dtype())));
  }
  std::erase_if(copies_, [](const Copy& copy) {
    const std::shared_ptr<TensorImpl>& impl = Access::impl(copy.tensor);
    return impl.use_count() == 1 && impl->storage.use_count() == 1;
  });
}

}  // namespace hagane::detail
