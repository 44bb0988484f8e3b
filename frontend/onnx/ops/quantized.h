// Products of 8-bit integers. The int8 kernels multiply a uint8 by an int8, both widened to int32, so the left factor
// keeps its zero point, and what that adds to each sum is taken off afterwards.
#pragma once

#include "frontend/onnx/operation.h"

namespace hagane::onnx {

/// A product that is linear in both of its int32 factors.
struct IntegerProduct {
  /// Gets the left factor as uint8 with its zero point, which any padding has to be, and the right one as int32.
  std::function<Tensor(const Tensor& bytes, const Tensor& zero_point, const Tensor& right)> multiply;
  /// The product of a left factor of ones, in a shape that broadcasts to the result's.
  std::function<Tensor(const Tensor& right)> sum_right;

  /// The sums of (left - its zero point) (right - its zero point). The scales are not used.
  Tensor sums(const Quantized& left, const Quantized& right) const;
};

/// Levels with a scale and a zero point that have one element, or one for each position along `axis`, or already the
/// levels' rank. Either may be undefined.
Quantized with_parameters(const Tensor& levels, const Tensor& scale, const Tensor& zero_point, int64_t axis);

/// Whether it is of 8 bits, with parameters that vary at most along `axis`.
bool is_bytes_along(const Quantized* value, std::optional<int64_t> axis);

/// x / scale + zero_point, rounded and saturated to the zero point's dtype.
Tensor quantize(const Tensor& x, const Tensor& scale, const Tensor& zero_point);

}  // namespace hagane::onnx
