#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

/// PTX's conversions of floats.
namespace stand_in {

inline float from_bf16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

inline float from_f16(uint16_t bits) {
  const uint32_t magnitude = (bits & 0x7fffU) << 13;
  const float value = (bits & 0x7c00) == 0x7c00 ? std::bit_cast<float>(magnitude | 0x7f800000)
                                                : std::bit_cast<float>(magnitude) * 0x1p112F;
  return (bits & 0x8000) != 0 ? -value : value;
}

/// To the nearest, and ties to even.
inline uint16_t to_bf16(float x) {
  const auto bits = std::bit_cast<uint32_t>(x);
  return std::isnan(x) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

inline uint16_t to_f16(float x) {
  if (std::isnan(x)) return 0x7fff;
  const float magnitude = std::min(std::abs(x), 0x1p16F);
  const int exponent = std::ilogb(std::max(magnitude, 0x1p-14F));
  const auto units = static_cast<int>(std::nearbyint(std::ldexp(magnitude, 10 - exponent)));
  return (std::signbit(x) ? 0x8000 : 0) | (((exponent + 14) << 10) + units);
}

/// What the tensor cores make of a float32.
inline float truncated_to_tf32(uint32_t bits) { return std::bit_cast<float>(bits & ~0x1fffU); }

/// To the nearest, and ties away from zero.
inline float to_tf32(float x) { return std::isnan(x) ? NAN : truncated_to_tf32(std::bit_cast<uint32_t>(x) + 0x1000); }

}  // namespace stand_in
