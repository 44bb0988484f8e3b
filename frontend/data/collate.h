// Putting examples together into a batch. On the CPU that is copying, for which nothing is compiled and the recorder's
// lock is not held.
#pragma once

#include <hagane/tensor.h>

#include <span>

namespace hagane::detail {

/// Those rows of a contiguous tensor.
Tensor take_rows(const Tensor& tensor, std::span<const int64_t> rows, Location where);

/// The tensors of those examples, each stacked with its like.
std::vector<Tensor> stack_examples(const std::function<std::vector<Tensor>(int64_t)>& example,
                                   std::span<const int64_t> indices, Location where);

}  // namespace hagane::detail
