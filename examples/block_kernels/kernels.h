// Two kernels written by hand, in the manner of Triton. Each runs on the device of its argument.
#pragma once

#include <hagane/hagane.h>

namespace block_kernels {

/// `relu(x).square()`, with the fastest of several block sizes.
hagane::Tensor relu_squared(const hagane::Tensor& input);

/// `softmax(x, 1)` of a matrix, with one program for each row.
hagane::Tensor row_softmax(const hagane::Tensor& input);

}  // namespace block_kernels
