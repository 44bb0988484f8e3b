#pragma once

#include <array>
#include <optional>
#include <vector>

#include "ir/kernel.h"

namespace hagane::passes {

/// One domain that two kernels can both be written over.
struct Alignment {
  struct Axis {
    ir::Expr extent;
    std::array<int, 2> origin;  // the axis of each kernel that it is a part of, or -1
  };

  std::vector<Axis> axes;
  std::array<std::vector<ir::Expr>, 2> variables;  // each kernel's, in terms of the new ones
};

/// Cuts the axes of two kernels so that an index of each becomes the same expression. The axes that those indices do
/// not mention are lined up in their order, if both kernels have some.
std::optional<Alignment> align_axes(const std::array<const ir::Kernel*, 2>& kernels,
                                    const std::array<ir::Expr, 2>& indices);

}  // namespace hagane::passes
