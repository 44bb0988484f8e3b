#pragma once

#include <algorithm>

#include "ir/array.h"

namespace hagane::ir {

inline Sizes row_major_strides(const Sizes& sizes) {
  return evaluate(row_major_strides(Shape(sizes.begin(), sizes.end())), {});
}

/// offset + i . strides, for each index i within `sizes` in row-major order.
inline std::vector<int64_t> positions(int64_t offset, const Sizes& sizes, const Sizes& strides) {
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

}  // namespace hagane::ir
