#pragma once

#include <span>
#include <vector>

#include "ir/kernel.h"

namespace hagane::codegen {

/// How a kernel uses one of its buffers.
struct Reach {
  int64_t first = 0;  // no access is to an element before this one, which is never above 0,
  int64_t end = 0;    // nor to this one or a later one
  bool is_written = false;
};

/// For each buffer, at these values of the symbols. The bounds are safe but need not be tight.
std::vector<Reach> reach_of(const ir::Kernel& kernel, std::span<const int64_t> symbols);

/// A bound above the values that an extent or an index takes.
double highest(const ir::Expr& expr, std::span<const int64_t> symbols);

/// A bound below which a value passes every check of an index in the kernel, or `otherwise` if it has no such check.
int64_t index_limit(const ir::Kernel& kernel, std::span<const int64_t> symbols, int64_t otherwise);

}  // namespace hagane::codegen
