// How far a correct implementation may be from the interpreter, element by element. Only the order within a sum and the
// last bits of math functions are free. That freedom is followed through every later op, so most elements have to match
// bit for bit, and those that rounding could have sent down another branch are not held against anyone.
#pragma once

#include <limits>
#include <span>
#include <vector>

#include "ir/array.h"
#include "ir/graph.h"
#include "passes/processor.h"

namespace hagane::testing {

/// The radius of an element that may be anything.
inline constexpr double kUnknown = std::numeric_limits<double>::infinity();

/// Each element lies within `radius` of `value`. A radius of 0 means the same bits, or any NaN for a NaN.
struct Bounded {
  ir::Array value;
  std::vector<double> radius;

  static Bounded exactly(ir::Array value);
};

/// The interpreter's result for a primitive, with its bounds. A GPU may also reorder the terms of scatters and of
/// running sums.
Bounded interpret_bounded(const ir::Node& node, std::span<const Bounded* const> operands,
                          std::span<const int64_t> symbols, passes::Processor processor = passes::Processor::Cpu);

}  // namespace hagane::testing
