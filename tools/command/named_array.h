#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "ir/array.h"

namespace hagane::command {

/// An input or a result: dense, row-major, and aligned as a tensor's storage is.
class NamedArray {
 public:
  /// Uninitialised.
  NamedArray(std::string name, DType dtype, ir::Sizes sizes);
  NamedArray(std::string name, DType dtype, ir::Sizes sizes, std::shared_ptr<std::byte> memory)
      : name_(std::move(name)), dtype_(dtype), sizes_(std::move(sizes)), memory_(std::move(memory)) {}

  /// NumPy has no bfloat16, so if that is `wanted`, a file of int16 stands for its bits.
  static NamedArray from_npy(std::string name, const std::string& path, DType wanted);
  void save_npy(const std::string& path) const;

  /// Standard normal floats, integers from 0 to the largest, or even odds of true and false.
  void fill_randomly(uint64_t seed, int largest_integer);

  const std::string& name() const { return name_; }
  const ir::Sizes& sizes() const { return sizes_; }
  ir::TensorType type() const { return {dtype_, ir::Shape(sizes_.begin(), sizes_.end())}; }
  int64_t count() const { return ir::element_count(type().shape).constant(); }
  int64_t bytes() const { return count() * element_size(dtype_); }
  std::byte* data() const { return memory_.get(); }
  ir::Literal operator[](int64_t position) const { return ir::Literal::load(dtype_, element(position)); }

 private:
  std::byte* element(int64_t position) const { return data() + position * element_size(dtype_); }
  NamedArray reordered_from_column_major() const;

  std::string name_;
  DType dtype_;
  ir::Sizes sizes_;
  std::shared_ptr<std::byte> memory_;
};

}  // namespace hagane::command
