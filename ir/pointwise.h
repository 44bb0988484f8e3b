#pragma once

#include <optional>
#include <span>

#include "ir/op.h"

namespace hagane::ir {

/// The definition of each pointwise primitive on one element: what the interpreter and the constant folder compute, and
/// what back ends are held against. Floats are computed in float64 and then rounded to `result`, the result's dtype.
/// Gives nothing for an integer division by zero.
std::optional<Literal> apply_pointwise(Op op, std::span<const Literal> operands, DType result);

/// `std::lgamma`, without its write to a global that all threads share.
double log_gamma(double x);

}  // namespace hagane::ir
