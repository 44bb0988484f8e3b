#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "ir/type.h"

namespace hagane::runtime {

/// What a kernel leaves behind when one of its checks fails. It returns at once after filling it in.
struct Status {
  int64_t check = 0;  // 0, or 1 + the position in the Kernel's body of the instruction that failed
  int64_t value = 0;
  int64_t bound = 0;
};

/// The one signature of all kernels. It runs one task. `scratch` is 64-byte aligned and the caller's alone, and
/// `symbols` is indexed by the ids of the graph's symbols.
using KernelFunction = void (*)(void* const* buffers, const int64_t* symbols, int64_t task, void* scratch,
                                Status* status);

/// A compiled graph: steps over one planned arena. Any number of threads may run it at once.
class Program {
 public:
  /// Buffers are dense and row-major, of the graph's types at these values of its symbols; inputs that the graph
  /// updates are written. Throws an Error if a check fails.
  void run(std::span<void* const> inputs, std::span<void* const> outputs, std::span<const int64_t> symbols) const;

  /// Bytes of arena that a call needs.
  int64_t arena_bytes(std::span<const int64_t> symbols) const;
};

}  // namespace hagane::runtime
