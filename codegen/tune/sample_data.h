// What kernels are tuned on, in place of the user's tensors.
#pragma once

#include <cstddef>
#include <span>

#include "ir/dtype.h"

namespace hagane::codegen {

/// Samples repeat after this many. It is a prime, so that no two rows of a tensor are likely to be the same.
inline constexpr size_t kSamplePeriod = 8191;

/// Rounds up to what any allocator aligns a tensor to.
constexpr int64_t align_sample(int64_t bytes) { return (bytes + 255) / 256 * 256; }

/// Inclusive.
struct IntegerRange {
  int64_t low = 0;
  int64_t high = 0;
};

/// The same for the same seed. Floats are sixteenths between -1 and 1, never 0, so that most sums of them and of their
/// products are exact in any order.
void fill_with_samples(std::span<std::byte> memory, DType dtype, IntegerRange integers, uint64_t seed);

struct Difference {
  int64_t position = 0;
  /// As a share of the expected element's magnitude plus the mean one. Infinite for integers and what is not finite.
  double error = 0;
};

Difference worst_difference(std::span<const std::byte> result, std::span<const std::byte> expected, DType dtype);

/// The error that another order of summation explains.
double tolerance(DType dtype);

}  // namespace hagane::codegen
