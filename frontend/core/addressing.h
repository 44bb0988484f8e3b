#pragma once

// Reading and writing a Layout as pure ops on the value of a whole storage.

#include "frontend/core/layout.h"
#include "frontend/core/tape.h"

namespace hagane::detail {

// These record nothing if they would change nothing.

/// The sizes must have the same product in every call, even if that cannot be proved.
Variable reshape(const Variable& x, const ir::Shape& shape);
Variable permute(const Variable& x, const ir::Axes& order);
/// `x` has the rank of `shape`.
Variable broadcast(const Variable& x, const ir::Shape& shape);
/// The leading part of `x` that has `shape`. Where guards say that the sizes are equal, it only renames them.
Variable crop(Variable x, const ir::Shape& shape);

/// Whether `layout` names each element of a value of `count` elements exactly once.
bool covers(const Layout& layout, const ir::Expr& count);

/// The elements of `memory`, which has the layout's dtype, that `layout` names.
Variable load(const Variable& memory, const Layout& layout);
/// `memory` with `patch` in the place of those elements.
Variable store(const Variable& memory, const Layout& layout, const Variable& patch);

/// The bytes of `memory` as elements of `dtype`, less any that do not fill a last element.
Value reinterpret(const Value& memory, DType dtype);

}  // namespace hagane::detail
