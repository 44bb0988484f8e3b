#include "ir/type.h"

#include <numeric>

namespace hagane::ir {

Expr element_count(const Shape& shape) {
  Expr count = 1;
  for (const Expr& size : shape) count *= size;
  return count;
}

Expr byte_count(const TensorType& type) { return element_count(type.shape) * element_size(type.dtype); }

Shape row_major_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis > 1; --axis) strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  return strides;
}

Axes axis_range(int64_t begin, int64_t end) {
  Axes axes(end - begin);
  std::iota(axes.begin(), axes.end(), begin);
  return axes;
}

Axes inverse_permutation(const Axes& axes) {
  Axes inverse(axes.size());
  for (int axis = 0; axis < std::ssize(axes); ++axis) inverse[axes[axis]] = axis;
  return inverse;
}

std::string to_string(const Axes& axes) { return to_string(Shape(axes.begin(), axes.end())); }

std::string to_string(const Shape& shape, std::span<const std::string> symbol_names) {
  std::string text;
  for (const Expr& size : shape) text += (text.empty() ? "" : ", ") + to_string(size, symbol_names);
  return "[" + text + "]";
}

std::string to_string(const TensorType& type, std::span<const std::string> symbol_names) {
  return fmt::format("{}{}", type.dtype, to_string(type.shape, symbol_names));
}

}  // namespace hagane::ir
