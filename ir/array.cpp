#include "ir/array.h"

#include <algorithm>

#include "ir/requirements.h"

namespace hagane::ir {

Sizes evaluate(const Shape& shape, std::span<const int64_t> symbols) {
  Sizes sizes(shape.size());
  std::ranges::transform(shape, sizes.begin(), [&](const Expr& size) { return evaluate(size, symbols); });
  return sizes;
}

Array::Array(DType dtype, Sizes sizes) : dtype_(dtype), sizes_(std::move(sizes)), count_(1) {
  require_valid({}, type());
  for (const int64_t size : sizes_) count_ *= size;
  bytes_.resize(count_ * element_size(dtype));
}

}  // namespace hagane::ir
