// How far a correct implementation may be from the interpreter, element by element. Only the order within a sum and the
// last bits of math functions are free. That freedom is followed through every later op, so most elements have to match
// bit for bit, and those that rounding could have sent down another branch are not held against anyone.
#pragma once

#include <limits>
#include <span>
#include <vector>

#include "ir/array.h"
#include "ir/graph.h"

namespace hagane::ir {

/// The radius of an element that may be anything.
inline constexpr double kUnknown = std::numeric_limits<double>::infinity();

/// Each element lies within `radius` of `value`. A radius of 0 means the same bits, or any NaN for a NaN.
struct Bounded {
  Array value;
  std::vector<double> radius;

  static Bounded exactly(Array value);

  bool is_exact() const;
  bool allows(int64_t position, const Literal& actual) const;
};

/// What a target may do beyond what every target may.
struct Latitude {
  bool gpu = false;   // reorder the terms of scatters and of running sums, and round the weights of 16-bit attention
  bool tf32 = false;  // round the factors of float32 matmuls
};

/// The interpreter's outputs, and then the values of the updates, with their bounds.
std::vector<Bounded> interpret_bounded(const Graph& graph, std::span<const Array> inputs,
                                       std::span<const int64_t> symbols, Latitude latitude = {});

}  // namespace hagane::ir
