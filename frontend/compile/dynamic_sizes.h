#pragma once

#include <hagane/compile.h>

#include <map>

#include "frontend/core/layout.h"

namespace hagane::detail {

/// Which sizes and strides of a tensor argument get symbols.
struct Dynamism {
  std::vector<bool> sizes;
  std::vector<bool> strides;
  std::vector<int64_t> largest_sizes;
};

/// Remembers the arguments of one function's traces. What was declared dynamic, or has ever changed, stays so.
class DynamicSizes {
 public:
  /// The argument is leaf number `ordinal` of the parameter at `position`.
  Dynamism observe(const CompileOptions& options, int position, int ordinal, const Layout& layout);

 private:
  struct Seen {
    Layout first;
    Dynamism dynamism;
  };

  std::map<std::tuple<int, int, int>, Seen> seen_;
};

}  // namespace hagane::detail
