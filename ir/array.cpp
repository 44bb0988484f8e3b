#include "ir/array.h"

#include <algorithm>

#include "ir/requirements.h"

namespace hagane::ir {

Sizes evaluate(const Shape& shape, std::span<const int64_t> symbols) {
  Sizes sizes(shape.size());
  std::ranges::transform(shape, sizes.begin(), [&](const Expr& size) { return evaluate(size, symbols); });
  return sizes;
}

Sizes row_major_strides(const Sizes& sizes) {
  return evaluate(row_major_strides(Shape(sizes.begin(), sizes.end())), {});
}

std::vector<int64_t> positions(int64_t offset, const Sizes& sizes, const Sizes& strides) {
  if (std::ranges::count(sizes, 0) > 0) return {};
  std::vector<int64_t> all = {offset};
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    std::vector<int64_t> longer;
    longer.reserve(all.size() * sizes[axis]);
    for (const int64_t start : all) {
      for (int64_t i = 0; i < sizes[axis]; ++i) longer.push_back(start + i * strides[axis]);
    }
    all = std::move(longer);
  }
  return all;
}

Array::Array(DType dtype, Sizes sizes) : dtype_(dtype), sizes_(std::move(sizes)), count_(1) {
  require_valid({}, type());
  for (const int64_t size : sizes_) count_ *= size;
  bytes_.resize(count_ * element_size(dtype));
}

}  // namespace hagane::ir
