#pragma once

#include <optional>
#include <vector>

#include "ir/region.h"

namespace hagane::autograd {

/// What one use of a value adds to its gradient. A null `term` adds nothing.
struct Gradient {
  Gradient() = default;
  Gradient(const ir::Term& term) : term(term) {}
  Gradient(const ir::Term& term, ir::Region region) : term(term), region(std::move(region)) {}

  ir::Term term;
  /// If given, the gradient is zero but for `term` in this one-to-one region.
  std::optional<ir::Region> region;
};

/// Adds up the gradients that reach one value. Those of a region wait until the end, so that each costs only its own
/// size, and so that parts that tile the value (queries, keys and values split from one projection) are just joined.
class GradientSum {
 public:
  void add(const Gradient& gradient);

  /// The sum, for a value of this shape; null if nothing was added.
  ir::Term total(const ir::Shape& shape);

 private:
  ir::Term dense_;
  std::vector<Gradient> parts_;
};

}  // namespace hagane::autograd
