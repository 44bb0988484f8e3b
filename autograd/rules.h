// The derivative rules. At kinks and ties they choose what PyTorch chooses.
#pragma once

#include <optional>
#include <vector>

#include "autograd/gradient_sum.h"

namespace hagane::autograd {

/// The gradient for each operand of a node, in order. Those missing at the end are null.
using Gradients = std::vector<Gradient>;

/// One node on the way back.
struct Step {
  ir::Term y;                // its first result, which gives its op, attributes and operands
  ir::Term g;                // the gradient at y
  std::vector<bool> wanted;  // for each operand, whether its gradient leads to a target

  /// Calls the i-th rule only if operand i is wanted.
  template <class... Rules>
  Gradients each(const Rules&... rules) const {
    size_t i = 0;
    return {(wanted[i++] ? Gradient(rules()) : Gradient())...};
  }
};

Gradients pointwise_rule(const Step& step);

/// For views, movements, scans, reductions and matmul.
Gradients structural_rule(const Step& step);

/// Nothing for a composite whose expansion's derivative is as good.
std::optional<Gradients> composite_rule(const Step& step);

/// The same for convolution and pooling.
std::optional<Gradients> window_rule(const Step& step);

}  // namespace hagane::autograd
