#pragma once

#include "frontend/core/tensor_impl.h"

namespace hagane::detail {

/// Adds to the base's grad: in place, unless the sum is to be differentiated.
void accumulate(Base& base, const Variable& gradient);
/// Unlike `set_grad`, it takes any shape.
void replace_grad(Base& base, std::shared_ptr<TensorImpl> grad);

/// Where the gradient of this very tensor arrives, view or not. It has to require grad.
Edge own_edge(const Tensor& tensor);

/// The user's tensor as a gradient of that type.
Variable as_gradient(const Tensor& gradient, const ir::TensorType& type);

}  // namespace hagane::detail
