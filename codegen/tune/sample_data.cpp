#include "codegen/tune/sample_data.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "ir/hash.h"
#include "ir/literal.h"

namespace hagane::codegen {
namespace {

/// The mean magnitude is taken from about this many elements.
constexpr size_t kMeanSamples = 1 << 16;

ir::Literal sample(DType dtype, IntegerRange integers, uint64_t random) {
  if (dtype == DType::Bool) return {dtype, random % 2};
  if (is_floating_point(dtype)) return {dtype, static_cast<double>(random / 2 % 16 + 1) / (random % 2 == 0 ? 16 : -16)};
  const int64_t high = std::clamp(integers.high, integers.low, ir::Literal::highest(dtype).integer());
  return {dtype, integers.low + static_cast<int64_t>(random % (high - integers.low + 1))};
}

double element(std::span<const std::byte> memory, size_t offset, DType dtype) {
  if (dtype != DType::Float32) return ir::Literal::load(dtype, &memory[offset]).real();
  float value = 0;
  std::memcpy(&value, &memory[offset], sizeof(value));
  return value;
}

double mean_magnitude(std::span<const std::byte> memory, DType dtype) {
  const size_t width = element_size(dtype);
  double total = 0;
  double count = 0;
  for (size_t offset = 0; offset < memory.size(); offset += (memory.size() / width / kMeanSamples | 1) * width) {
    if (const double value = element(memory, offset, dtype); std::isfinite(value)) total += std::abs(value);
    ++count;
  }
  return total / count;
}

}  // namespace

void fill_with_samples(std::span<std::byte> memory, DType dtype, IntegerRange integers, uint64_t seed) {
  const size_t width = element_size(dtype);
  const size_t period = std::min(kSamplePeriod, memory.size() / width) * width;
  if (period == 0) return;
  for (size_t offset = 0; offset < period; offset += width) {
    sample(dtype, integers, ir::mix(ir::mix(ir::mix(1, seed), offset), 0) >> 8).store(&memory[offset]);
  }
  for (size_t offset = period; offset < memory.size(); offset += period) {
    std::memcpy(&memory[offset], memory.data(), std::min(period, memory.size() - offset));
  }
}

Difference worst_difference(std::span<const std::byte> result, std::span<const std::byte> expected, DType dtype) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  Difference worst;
  if (expected.empty() || std::memcmp(result.data(), expected.data(), expected.size()) == 0) return worst;

  // A sum that cancels is off by a share of its terms, whose size the other results give away.
  const double typical = is_floating_point(dtype) ? mean_magnitude(expected, dtype) : 0;
  const size_t width = element_size(dtype);
  for (size_t offset = 0; offset < expected.size(); offset += width) {
    if (std::memcmp(&result[offset], &expected[offset], width) == 0) continue;
    const auto position = static_cast<int64_t>(offset / width);
    if (!is_floating_point(dtype)) return {position, kInfinity};
    const double got = element(result, offset, dtype);
    const double wanted = element(expected, offset, dtype);
    if (got == wanted || (std::isnan(got) && std::isnan(wanted))) continue;
    if (!std::isfinite(got) || !std::isfinite(wanted)) return {position, kInfinity};
    if (const double error = std::abs(got - wanted) / (std::abs(wanted) + typical); error > worst.error)
      worst = {position, error};
  }
  return worst;
}

double tolerance(DType dtype) {
  if (!is_floating_point(dtype)) return 0;
  if (dtype == DType::Float64) return 1e-11;
  if (dtype == DType::Float32) return 1e-4;
  return dtype == DType::Float16 ? 2e-3 : 2e-2;
}

}  // namespace hagane::codegen
