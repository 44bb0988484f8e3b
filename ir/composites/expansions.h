// Declares the expansion that the op table names for each composite. An expansion checks its operands, uses only
// primitives, and gives the composite's results.
#pragma once

#include <limits>

#include "ir/requirements.h"
#include "ir/term.h"

namespace hagane::ir::expansion {

#define HAGANE_DECLARE_EXPANSION(op, name, kind, count, function, attribute_names) \
  Terms function(const Terms& operands, const Attributes& attributes);
HAGANE_COMPOSITES(HAGANE_DECLARE_EXPANSION)
#undef HAGANE_DECLARE_EXPANSION

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// Checks that `x` is floating-point, and gives it in the dtype to compute in.
inline Term real(const Term& x) {
  require_floats(x.origin(), x.type());
  return widen(x);
}

/// As `real`, for the gradient at a result of the given type.
inline Term gradient(const Term& g, const TensorType& result) {
  require_type(g.origin(), "the gradient", g.type(), result);
  return real(g);
}

/// How many elements of `x` a reduction over `axes` takes, in its dtype.
inline Term count(const Term& x, const Axes& axes) {
  Expr elements = 1;
  for (const int64_t axis : axes) elements *= x.size(axis);
  return size_value(x, elements, x.dtype());
}

}  // namespace hagane::ir::expansion
