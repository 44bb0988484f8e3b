#pragma once

#include <vector>

#include "ir/loop.h"

namespace hagane::codegen::cuda {

/// Bounds on the integers of a function. A GPU has 32-bit registers, so an i64 that fits in one is printed as an int.
class Ranges {
 public:
  explicit Ranges(const ir::loop::Function& function);

  /// Whether the value is an i64 that an int can hold.
  bool is_narrow(int id) const;
  bool is_natural(int id) const { return ranges_[id].low >= 0; }
  /// Whether it is known not to have wrapped.
  bool is_exact(int id) const { return exact_[id]; }

 private:
  const ir::loop::Function& function_;
  std::vector<ir::Range> ranges_;
  std::vector<bool> exact_;
};

}  // namespace hagane::codegen::cuda
