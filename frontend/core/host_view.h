#pragma once

#include "frontend/core/tensor_impl.h"

namespace hagane::detail {

/// The elements of a real tensor where the CPU can read them: in place, or in a copy. It needs an OpScope.
class HostView {
 public:
  explicit HostView(const TensorImpl& tensor);

  /// The others follow at the tensor's strides.
  const std::byte* first_element() const { return first_; }

 private:
  const std::byte* first_;
  std::shared_ptr<Memory> copy_;
};

}  // namespace hagane::detail
