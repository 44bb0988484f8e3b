#include "runtime/distributed/reduce.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace hagane::runtime::distributed {
namespace {

using Reduction = ir::Collective::Reduction;

constexpr int64_t kBlock = 1024;

// A format says how an element is stored, and what it is computed in. These loops vectorise, which ir::Literal's don't.

template <class T, class Computed = T>
struct Plain {
  using Stored = T;
  static Computed widen(T element) { return element; }
  static T narrow(Computed value) { return static_cast<T>(value); }
};

struct BFloat16 {
  using Stored = uint16_t;
  static float widen(uint16_t element) { return std::bit_cast<float>(uint32_t{element} << 16); }
  static uint16_t narrow(float value) {
    const auto bits = std::bit_cast<uint32_t>(value);
    return std::isnan(value) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
};

struct Float16 {
  using Stored = uint16_t;
  static constexpr uint32_t kBiases = (127 - 15) << 23;

  static float widen(uint16_t element) {
    const uint32_t magnitude = element & 0x7fff;
    const uint32_t normal = (magnitude << 13) + (magnitude >= 0x7c00 ? 2 * kBiases : kBiases);
    const auto subnormal = std::bit_cast<uint32_t>(static_cast<float>(element & 0x3ff) * 0x1p-24F);
    return std::bit_cast<float>((magnitude < 0x400 ? subnormal : normal) | (element & 0x8000U) << 16);
  }
  static uint16_t narrow(float value) {
    const float magnitude = std::abs(value);
    const auto bits = std::bit_cast<uint32_t>(magnitude);
    const uint32_t normal = (bits - kBiases + 0xfff + (bits >> 13 & 1)) >> 13;
    // The last place of a half is the unit of the subnormals, so the addition rounds to those.
    const uint32_t subnormal = std::bit_cast<uint32_t>(magnitude + 0.5F) - std::bit_cast<uint32_t>(0.5F);
    const uint32_t finite = magnitude < 0x1p-14F ? subnormal : std::min(normal, 0x7c00U);
    return (std::isnan(value) ? 0x7e00 : finite) | (std::bit_cast<uint32_t>(value) >> 16 & 0x8000);
  }
};

template <class T>
void combine(Reduction reduction, T* total, int64_t count, const auto& element) {
  using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  const auto with = [&](const auto& operation) {
    for (int64_t i = 0; i < count; ++i) total[i] = static_cast<T>(operation(total[i], element(i)));
  };
  switch (reduction) {
    case Reduction::Sum:
    case Reduction::Avg: return with([](Wrapping a, Wrapping b) { return a + b; });
    case Reduction::Product: return with([](Wrapping a, Wrapping b) { return a * b; });
    case Reduction::Min: return with([](T a, T b) { return a < b || std::isnan(a) ? a : b; });
    case Reduction::Max: return with([](T a, T b) { return a > b || std::isnan(a) ? a : b; });
  }
}

template <class Format>
void reduce_as(Reduction reduction, std::span<const std::byte* const> sources, int64_t count, std::byte* result) {
  using Stored = typename Format::Stored;
  using Computed = decltype(Format::widen({}));
  std::array<Computed, kBlock> total = {};
  for (int64_t start = 0; start < count; start += kBlock) {
    const int64_t length = std::min(kBlock, count - start);
    const auto block_of = [&](const std::byte* source) { return reinterpret_cast<const Stored*>(source) + start; };
    const Stored* const first = block_of(sources[0]);
    for (int64_t i = 0; i < length; ++i) total[i] = Format::widen(first[i]);
    for (const std::byte* source : sources.subspan(1))
      combine(reduction, total.data(), length,
              [block = block_of(source)](int64_t i) { return Format::widen(block[i]); });
    if (reduction == Reduction::Avg) {
      for (int64_t i = 0; i < length; ++i) total[i] /= static_cast<Computed>(sources.size());
    }
    Stored* const block = reinterpret_cast<Stored*>(result) + start;
    for (int64_t i = 0; i < length; ++i) block[i] = Format::narrow(total[i]);
  }
}

}  // namespace

void reduce(Reduction reduction, DType dtype, std::span<const std::byte* const> sources, int64_t count,
            std::byte* result) {
  const auto as = [&]<class Format>(Format) { reduce_as<Format>(reduction, sources, count, result); };
  switch (dtype) {
    case DType::Bool:
      reduction = reduction == Reduction::Product || reduction == Reduction::Min ? Reduction::Min : Reduction::Max;
      [[fallthrough]];
    case DType::UInt8: return as(Plain<uint8_t, int32_t>());
    case DType::Int8: return as(Plain<int8_t, int32_t>());
    case DType::Int16: return as(Plain<int16_t, int32_t>());
    case DType::Int32: return as(Plain<int32_t>());
    case DType::Int64: return as(Plain<int64_t>());
    case DType::Float16: return as(Float16());
    case DType::BFloat16: return as(BFloat16());
    case DType::Float32: return as(Plain<float>());
    case DType::Float64: return as(Plain<double>());
  }
}

}  // namespace hagane::runtime::distributed
