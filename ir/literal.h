#pragma once

#include <concepts>
#include <cstdint>
#include <string>

#include "ir/dtype.h"

namespace hagane::ir {

/// One element of some dtype. It always holds a value that the dtype can represent.
class Literal {
 public:
  Literal() = default;

  /// `value` converted to `dtype`, as `cast` would convert an int64 or a float64.
  template <std::integral T>
  Literal(DType dtype, T value) : Literal(from_integer(dtype, static_cast<int64_t>(value))) {}
  Literal(DType dtype, double value);

  static Literal load(DType dtype, const void* element);
  static Literal lowest(DType dtype);   // minus infinity for floats
  static Literal highest(DType dtype);  // infinity for floats

  DType dtype() const { return dtype_; }
  /// The element as it lies in memory, zero-extended.
  uint64_t bits() const { return bits_; }
  int64_t integer() const;
  double real() const;
  void store(void* element) const;

  /// Defines the `cast` primitive. Integers wrap; floats round to nearest even, through float32 on the way to
  /// 16 bits. A float becomes an integer by truncation to int32 (int64 for i64 and u8) and wrapping from there,
  /// and a NaN or a float outside that range gives that integer's lowest value first, as PyTorch does on x86.
  Literal cast(DType dtype) const;

  /// Compares bits: a NaN equals itself, and the two zeros differ.
  bool operator==(const Literal&) const = default;

 private:
  static Literal from_integer(DType dtype, int64_t value);

  DType dtype_ = DType::Bool;
  uint64_t bits_ = 0;
};

/// The shortest text that reads back as the same value: "true", "-3", "0.1", "-inf", "nan".
std::string to_string(const Literal& literal);

}  // namespace hagane::ir

HAGANE_FORMAT_AS_STRING(hagane::ir::Literal);
