#pragma once

#include <hagane/tensor.h>

#include <array>

namespace hagane {

class KernelBuffer;

namespace detail {
KernelBuffer make_kernel_buffer(void* data, DType dtype, std::vector<int64_t> sizes, void* stream);
}

/// Typed, strided access to elements: `a[i][j]`. It checks no index, and can be passed to a CUDA kernel.
template <class T, size_t kRank>
class Accessor {
 public:
  constexpr T* data() const { return data_; }
  constexpr int64_t size(size_t dim) const { return sizes_[dim]; }
  constexpr int64_t stride(size_t dim) const { return strides_[dim]; }

  constexpr decltype(auto) operator[](int64_t index) const {
    if constexpr (kRank == 1) {
      return data_[index * strides_[0]];
    } else {
      return Accessor<T, kRank - 1>(data_ + index * strides_[0], &sizes_[1], &strides_[1]);
    }
  }

 private:
  friend class KernelBuffer;
  template <class, size_t>
  friend class Accessor;

  constexpr Accessor(T* data, const int64_t* sizes, const int64_t* strides) : data_(data) {
    for (size_t axis = 0; axis < kRank; ++axis) {
      sizes_[axis] = sizes[axis];
      strides_[axis] = strides[axis];
    }
  }

  T* data_;
  std::array<int64_t, kRank> sizes_ = {};
  std::array<int64_t, kRank> strides_ = {};
};

/// The memory of an operand or a result of an opaque op, while its kernel runs. It is contiguous. Write every element
/// of a result, and none of an operand.
class KernelBuffer {
 public:
  /// For a `Tensor?` that is not given.
  KernelBuffer() = default;

  bool defined() const { return data_ != nullptr; }
  DType dtype() const { return dtype_; }
  const std::vector<int64_t>& sizes() const { return sizes_; }
  int64_t numel() const;
  /// On a GPU, the `CUstream` to queue the work on.
  void* stream() const { return stream_; }

  void* data_ptr() const { return data_; }
  /// These throw unless the elements are T, and there are so many dimensions.
  template <class T>
    requires Element<std::remove_const_t<T>>
  T* data_ptr() const {
    return static_cast<T*>(checked(detail::dtype_of<std::remove_const_t<T>>(), sizes_.size()));
  }
  template <class T, size_t kRank>
    requires Element<std::remove_const_t<T>>
  Accessor<T, kRank> accessor() const {
    return {static_cast<T*>(checked(detail::dtype_of<std::remove_const_t<T>>(), kRank)), sizes_.data(),
            strides_.data()};
  }

 private:
  friend KernelBuffer detail::make_kernel_buffer(void* data, DType dtype, std::vector<int64_t> sizes, void* stream);

  void* checked(DType dtype, size_t rank) const;

  void* data_ = nullptr;
  DType dtype_ = DType::Float32;
  std::vector<int64_t> sizes_;
  std::vector<int64_t> strides_;
  void* stream_ = nullptr;
};

}  // namespace hagane
