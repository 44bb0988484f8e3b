// The steps that the calling thread runs between kernels: branches, loops and external functions.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "ir/array.h"
#include "ir/callee.h"

namespace hagane::runtime {

class Program;

/// Its step's buffers are the callee's operands and then its results. A result that starts out as an operand is that
/// very buffer.
template <class RegionProgram>
struct InvocationOf {
  std::shared_ptr<const ir::Callee> callee;
  ir::Shape sizes;
  size_t operands;
  std::vector<std::shared_ptr<const RegionProgram>> regions;
  ir::Origin origin;

  /// A branch or a loop, on a device that has `run(program, inputs, outputs)` and `is_set(flag)`. `flag` is a byte
  /// of its memory.
  template <class Run, class IsSet>
  void run_regions(std::span<void* const> buffers, void* flag, const Run& run, const IsSet& is_set) const {
    const std::span inputs = buffers.first(operands);
    if (callee->kind == ir::Callee::Kind::Branch)
      return run(*regions[is_set(inputs[0]) ? 0 : 1], inputs.subspan(1), buffers.subspan(operands));
    while (true) {
      run(*regions[0], inputs, std::span(&flag, 1));
      if (!is_set(flag)) return;
      run(*regions[1], inputs, std::span<void* const>());
    }
  }
};

struct Invocation : InvocationOf<Program> {
  void run(std::span<void* const> buffers, std::span<const int64_t> symbols) const;
};

}  // namespace hagane::runtime
