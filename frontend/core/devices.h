#pragma once

#include "frontend/core/tensor_impl.h"

namespace hagane::detail {

/// Throws, with what is missing, unless tensors can be on that device.
void require_device(Device device);

/// PyTorch's rule: only a number from the CPU, which a tensor of no dimensions holds, mixes with another device.
void require_usable_on(Device device, const TensorImpl& tensor);

/// Gives the tensors, and their grads, storages on `device`. They stay the tensors that they are, so that modules and
/// optimizers go on holding them; their other views stay behind. It needs an OpScope, and no trace captures them.
void move_to(Device device, const std::vector<Tensor>& tensors);

}  // namespace hagane::detail
