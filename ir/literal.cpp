#include "ir/literal.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace hagane::ir {
namespace {

static_assert(std::endian::native == std::endian::little, "elements are the low bytes of a Literal's bits");

constexpr double kInfinity = std::numeric_limits<double>::infinity();

uint16_t to_bfloat16(float value) {
  if (std::isnan(value)) return 0x7fc0;
  const auto bits = std::bit_cast<uint32_t>(value);
  return static_cast<uint16_t>((bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
}

uint16_t to_float16(float value) {
  const int sign = std::signbit(value) ? 0x8000 : 0;
  if (std::isnan(value)) return static_cast<uint16_t>(sign | 0x7e00);
  const float magnitude = std::abs(value);
  if (magnitude >= 65520.0F) return static_cast<uint16_t>(sign | 0x7c00);
  // Count units in the last place. Rounding up to 2048 of them carries into the exponent by itself.
  const int exponent = magnitude < 0x1p-14F ? -14 : std::ilogb(magnitude);
  const auto units = static_cast<int>(std::nearbyint(std::ldexp(magnitude, 10 - exponent)));
  return static_cast<uint16_t>(sign | (((exponent + 14) << 10) + units));
}

double from_float16(uint64_t bits) {
  const auto exponent = static_cast<int>((bits >> 10) & 0x1f);
  const auto fraction = static_cast<double>(bits & 0x3ff);
  double magnitude = exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(fraction + 1024, exponent - 25);
  if (exponent == 0x1f) magnitude = fraction == 0 ? kInfinity : std::numeric_limits<double>::quiet_NaN();
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

template <class Integer>
int64_t truncate(double value) {
  constexpr auto kLowest = std::numeric_limits<Integer>::min();
  const bool fits = value >= static_cast<double>(kLowest) && value < -static_cast<double>(kLowest);
  return fits ? static_cast<Integer>(value) : kLowest;
}

}  // namespace

Literal::Literal(DType dtype, double value) : dtype_(dtype) {
  switch (dtype) {
    case DType::Bool: bits_ = value != 0 ? 1 : 0; break;
    case DType::UInt8:
    case DType::Int64: *this = from_integer(dtype, truncate<int64_t>(value)); break;
    case DType::Int8:
    case DType::Int16:
    case DType::Int32: *this = from_integer(dtype, truncate<int32_t>(value)); break;
    case DType::Float16: bits_ = to_float16(static_cast<float>(value)); break;
    case DType::BFloat16: bits_ = to_bfloat16(static_cast<float>(value)); break;
    case DType::Float32: bits_ = std::bit_cast<uint32_t>(static_cast<float>(value)); break;
    case DType::Float64: bits_ = std::bit_cast<uint64_t>(value); break;
  }
}

Literal Literal::from_integer(DType dtype, int64_t value) {
  if (is_integer(dtype)) return load(dtype, &value);
  // Going to float32 by way of float64 would round twice.
  return {dtype, dtype == DType::Float64 ? static_cast<double>(value) : static_cast<float>(value)};
}

Literal Literal::load(DType dtype, const void* element) {
  Literal literal;
  literal.dtype_ = dtype;
  std::memcpy(&literal.bits_, element, element_size(dtype));
  if (dtype == DType::Bool) literal.bits_ = literal.bits_ != 0 ? 1 : 0;
  return literal;
}

Literal Literal::lowest(DType dtype) {
  if (is_floating_point(dtype)) return {dtype, -kInfinity};
  return {dtype, is_signed_integer(dtype) ? uint64_t{1} << (8 * element_size(dtype) - 1) : 0};
}

Literal Literal::highest(DType dtype) {
  return is_floating_point(dtype) ? Literal(dtype, kInfinity) : Literal(dtype, ~lowest(dtype).integer());
}

int64_t Literal::integer() const {
  if (is_floating_point(dtype_)) return truncate<int64_t>(real());
  const int unused = is_signed_integer(dtype_) ? 64 - 8 * element_size(dtype_) : 0;
  return static_cast<int64_t>(bits_ << unused) >> unused;
}

double Literal::real() const {
  switch (dtype_) {
    case DType::Float16: return from_float16(bits_);
    case DType::BFloat16: return std::bit_cast<float>(static_cast<uint32_t>(bits_ << 16));
    case DType::Float32: return std::bit_cast<float>(static_cast<uint32_t>(bits_));
    case DType::Float64: return std::bit_cast<double>(bits_);
    default: return static_cast<double>(integer());
  }
}

void Literal::store(void* element) const { std::memcpy(element, &bits_, element_size(dtype_)); }

Literal Literal::cast(DType dtype) const {
  if (dtype == dtype_) return *this;
  return is_floating_point(dtype_) ? Literal(dtype, real()) : Literal(dtype, integer());
}

std::string to_string(const Literal& literal) {
  if (literal.dtype() == DType::Bool) return literal.integer() != 0 ? "true" : "false";
  if (is_integer(literal.dtype())) return std::to_string(literal.integer());
  if (literal.dtype() == DType::Float64) return fmt::format("{}", literal.real());
  return fmt::format("{}", static_cast<float>(literal.real()));
}

}  // namespace hagane::ir
