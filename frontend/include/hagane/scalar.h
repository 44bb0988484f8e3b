#pragma once

#include <hagane/dtype.h>
#include <hagane/size.h>

#include <compare>
#include <type_traits>

namespace hagane {

namespace detail {
struct TracedScalar;
}

/// A bool, an integer or a floating-point number, as an operand of tensor ops. As an argument of a compiled function
/// it may change from call to call without a recompile, unless the function converts or compares it.
class Scalar {
 public:
  Scalar() = default;
  template <std::integral T>
  Scalar(T value) : dtype_(std::same_as<T, bool> ? DType::Bool : DType::Int64), integer_(static_cast<int64_t>(value)) {}
  template <std::floating_point T>
  Scalar(T value) : dtype_(DType::Float64), real_(static_cast<double>(value)) {}
  Scalar(const Size& size);

  /// Bool, Int64 or Float64.
  DType dtype() const { return dtype_; }

  template <class T>
    requires std::is_arithmetic_v<T>
  T to() const {
    if (traced_) specialize();
    return dtype_ == DType::Float64 ? static_cast<T>(real_) : static_cast<T>(integer_);
  }

  template <std::same_as<Scalar> A, std::convertible_to<Scalar> B>
  friend std::partial_ordering operator<=>(const A& a, const B& b) {
    return a.compare(b);
  }
  template <std::same_as<Scalar> A, std::convertible_to<Scalar> B>
  friend bool operator==(const A& a, const B& b) {
    return a.compare(b) == 0;
  }

 private:
  friend struct detail::Access;

  void specialize() const;
  std::partial_ordering compare(const Scalar& other) const;

  DType dtype_ = DType::Int64;
  int64_t integer_ = 0;
  double real_ = 0;
  std::shared_ptr<const detail::TracedScalar> traced_;
};

}  // namespace hagane
