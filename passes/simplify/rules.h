// The rules of `simplify`. Each looks at one node, whose operands are already in their simplest form, and gives
// something simpler that equals it, or a null Term. What a rule builds is simplified recursively, so it must not lead
// to the same rule one node further up a chain of any length.
#pragma once

#include <optional>

#include "ir/term.h"

namespace hagane::passes {

ir::Term simplify_source(const ir::Term& y);
ir::Term simplify_pointwise(const ir::Term& y);
ir::Term simplify_view(const ir::Term& y);
ir::Term simplify_movement(const ir::Term& y);
/// A sum of values that are padded with zeros, as the gradients of slices are, is a concatenation if they fit together.
ir::Term join_padded_terms(const ir::Term& sum);
/// Matmul too.
ir::Term simplify_reduction(const ir::Term& y);

inline bool is_empty(const ir::Term& x) { return std::ranges::count(x.shape(), 0) > 0; }

inline std::optional<ir::Literal> constant_value(const ir::Term& x) {
  return x.op() == ir::Op::Constant ? std::optional(x[ir::attr::kValue]) : std::nullopt;
}

}  // namespace hagane::passes
