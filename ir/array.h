#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "ir/literal.h"
#include "ir/type.h"

namespace hagane::ir {

using Sizes = std::vector<int64_t>;

/// The values of `shape` at these values of the symbols.
Sizes evaluate(const Shape& shape, std::span<const int64_t> symbols);

Sizes row_major_strides(const Sizes& sizes);

/// offset + i . strides, for each index i within `sizes` in row-major order.
std::vector<int64_t> positions(int64_t offset, const Sizes& sizes, const Sizes& strides);

/// Dense row-major elements in host memory: what the interpreter works on.
class Array {
 public:
  Array() = default;
  /// Filled with zeros.
  Array(DType dtype, Sizes sizes);
  Array(const TensorType& type, std::span<const int64_t> symbols) : Array(type.dtype, evaluate(type.shape, symbols)) {}

  DType dtype() const { return dtype_; }
  const Sizes& sizes() const { return sizes_; }
  TensorType type() const { return {dtype_, Shape(sizes_.begin(), sizes_.end())}; }
  int64_t count() const { return count_; }

  std::span<std::byte> bytes() { return bytes_; }
  std::span<const std::byte> bytes() const { return bytes_; }

  Literal operator[](int64_t position) const { return Literal::load(dtype_, &bytes_[offset(position)]); }
  /// Casts `value` to the dtype.
  void set(int64_t position, const Literal& value) { value.cast(dtype_).store(&bytes_[offset(position)]); }

  /// Compares bits.
  bool operator==(const Array&) const = default;

 private:
  size_t offset(int64_t position) const {
    ensure(position >= 0 && position < count_, "a position lies outside its array");
    return position * element_size(dtype_);
  }

  DType dtype_ = DType::Float32;
  Sizes sizes_ = {0};
  int64_t count_ = 0;
  std::vector<std::byte> bytes_;
};

}  // namespace hagane::ir
