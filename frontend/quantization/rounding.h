// The grids of 8-bit values, and rounding to them. These need an OpScope.
#pragma once

#include <hagane/tensor.h>

#include <limits>

namespace hagane::detail {

/// PyTorch's least scale, which a range of nothing but zeros gets.
inline constexpr double kLeastScale = std::numeric_limits<float>::epsilon();

/// The nearest uint8.
Tensor to_bytes(const Tensor& x);

/// `weight` as `quantize_weight` would restore it, with a gradient that passes straight through.
Tensor fake_quantize_weight(const Tensor& weight);

/// A vector as [n, 1, ...], with so many ones.
Tensor before_ones(const Tensor& vector, int64_t ones);

}  // namespace hagane::detail
