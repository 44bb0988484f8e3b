#pragma once

#include "runtime/cuda/stream.h"
#include "runtime/invocation.h"

namespace hagane::runtime::cuda {

class Program;

/// The host waits for each condition, and for the operands of an external function that wants its memory. So no CUDA
/// graph can hold one.
struct Invocation : InvocationOf<Program> {
  void run(std::span<void* const> buffers, std::span<const int64_t> symbols, const Stream& stream) const;
};

}  // namespace hagane::runtime::cuda
