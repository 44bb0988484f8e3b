// What kernels are tuned on, in place of the user's tensors.
#pragma once

#include <cstddef>
#include <map>
#include <span>

#include "ir/dtype.h"
#include "runtime/allocator.h"

namespace hagane::codegen {

/// Inclusive.
struct IntegerRange {
  int64_t low = 0;
  int64_t high = 0;
};

/// The same for the same seed. Floats are sixteenths between -1 and 1, never 0, so that most sums of them and of their
/// products are exact in any order.
void fill_with_samples(std::span<std::byte> memory, DType dtype, IntegerRange integers, uint64_t seed);

/// Whether two results differ by no more than another order of summation explains. Integers have to be equal.
bool results_agree(std::span<const std::byte> result, std::span<const std::byte> expected, DType dtype);

/// Stands for all the inputs of a program. Handing out one stretch after another makes each as cold as a weight is
/// when a call comes round to it again: in the caches for a small model, and in main memory for a large one.
class InputPool {
 public:
  explicit InputPool(int64_t input_bytes);

  /// Makes room for stretches of so many bytes in all to be in use at once. It may move those handed out before.
  void reserve(DType dtype, int64_t bytes);
  /// Floats that nobody may write to. Until the next `reserve`, the same stretches follow each `rewind`.
  std::byte* next(DType dtype, int64_t bytes);
  void rewind();

 private:
  struct Ring {
    runtime::Allocation memory;
    int64_t bytes = 0;
    int64_t position = 0;
  };

  int64_t least_bytes_;
  std::map<DType, Ring> rings_;
};

}  // namespace hagane::codegen
