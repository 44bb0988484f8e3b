#include "codegen/tune/sample_data.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "ir/hash.h"
#include "ir/literal.h"

namespace hagane::codegen {
namespace {

/// Samples repeat after this many. It is a prime, so that no two rows of a tensor are likely to be the same.
constexpr size_t kPeriod = 8191;
/// More than a thread gets of any last-level cache.
constexpr int64_t kColdBytes = int64_t{96} << 20;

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

double tolerance(DType dtype) {
  if (dtype == DType::Float64) return 1e-11;
  if (dtype == DType::Float32) return 1e-4;
  return dtype == DType::Float16 ? 2e-3 : 2e-2;
}

}  // namespace

void fill_with_samples(std::span<std::byte> memory, DType dtype, IntegerRange integers, uint64_t seed) {
  const size_t width = element_size(dtype);
  const size_t period = std::min(kPeriod, memory.size() / width) * width;
  if (period == 0) return;
  for (size_t offset = 0; offset < period; offset += width) {
    sample(dtype, integers, ir::mix(ir::mix(ir::mix(1, seed), offset), 0) >> 8).store(&memory[offset]);
  }
  for (size_t offset = period; offset < memory.size(); offset += period) {
    std::memcpy(&memory[offset], memory.data(), std::min(period, memory.size() - offset));
  }
}

bool results_agree(std::span<const std::byte> result, std::span<const std::byte> expected, DType dtype) {
  if (expected.empty() || std::memcmp(result.data(), expected.data(), expected.size()) == 0) return true;
  if (!is_floating_point(dtype)) return false;

  // A sum that cancels is off by a share of its terms, whose size the other results give away.
  const size_t width = element_size(dtype);
  double total = 0;
  for (size_t offset = 0; offset < expected.size(); offset += width) {
    if (const double value = element(expected, offset, dtype); std::isfinite(value)) total += std::abs(value);
  }
  const double typical = total * static_cast<double>(width) / static_cast<double>(expected.size());
  const double allowed = tolerance(dtype);
  for (size_t offset = 0; offset < expected.size(); offset += width) {
    const double got = element(result, offset, dtype);
    const double wanted = element(expected, offset, dtype);
    if (got == wanted || (std::isnan(got) && std::isnan(wanted))) continue;
    if (!std::isfinite(wanted) || !(std::abs(got - wanted) <= allowed * (std::abs(wanted) + typical))) return false;
  }
  return true;
}

InputPool::InputPool(int64_t input_bytes) : least_bytes_(runtime::align_up(std::min(input_bytes, kColdBytes))) {}

void InputPool::reserve(DType dtype, int64_t bytes) {
  Ring& ring = rings_[dtype];
  bytes = std::max(bytes, least_bytes_);
  if (ring.bytes >= bytes && ring.memory.data() != nullptr) return;
  ring = {runtime::Allocation(bytes), bytes};
  fill_with_samples({ring.memory.data(), static_cast<size_t>(bytes)}, dtype, {}, UINT64_MAX);
}

std::byte* InputPool::next(DType dtype, int64_t bytes) {
  Ring& ring = rings_.at(dtype);
  if (ring.position + bytes > ring.bytes) ring.position = 0;
  return ring.memory.data() + std::exchange(ring.position, ring.position + runtime::align_up(bytes));
}

void InputPool::rewind() {
  for (auto& [dtype, ring] : rings_) ring.position = 0;
}

}  // namespace hagane::codegen
