// The types that arguments of ops convert to. Like string_view, they are for parameters only.
#pragma once

#include <hagane/scalar.h>

namespace hagane {

class Tensor;

/// A tensor or a number.
class Operand {
 public:
  Operand(const Tensor& tensor) : tensor_(&tensor) {}
  template <std::convertible_to<Scalar> T>
  Operand(const T& value) : scalar_(value) {}

  bool is_tensor() const { return tensor_ != nullptr; }
  const Tensor& tensor() const { return *tensor_; }
  const Scalar& scalar() const { return scalar_; }

 private:
  const Tensor* tensor_ = nullptr;
  Scalar scalar_;
};

/// The dimensions to reduce: `1`, `{0, -1}`, or `{}` for all of them.
class Dims : public std::vector<int64_t> {
 public:
  Dims() = default;
  template <std::integral T>
    requires(!std::same_as<T, bool>)
  Dims(T dim) : vector{static_cast<int64_t>(dim)} {}
  Dims(std::initializer_list<int64_t> dims) : vector(dims) {}
  Dims(std::vector<int64_t> dims) : vector(std::move(dims)) {}
};

namespace detail {

/// A tensor beside an operator. Operators cannot take a Location, so the conversion notes it.
struct LocatedTensor {
  LocatedTensor(const Tensor& tensor, Location where = Location::current()) : tensor(tensor), where(where) {}

  const Tensor& tensor;
  Location where;
};

}  // namespace detail
}  // namespace hagane
