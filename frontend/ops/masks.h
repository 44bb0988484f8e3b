// Bool masks as indices.
#pragma once

#include "frontend/dispatch.h"

namespace hagane::detail {

/// `indices` into `x`, with each mask replaced by the positions of its true elements along each dimension it covers.
std::vector<Tensor> without_masks(const Tensor& x, const std::vector<Tensor>& indices);

/// Whether `indices` is just one mask, over the first dimensions of `x`.
bool is_leading_mask(const Tensor& x, const std::vector<Tensor>& indices);

}  // namespace hagane::detail
