#pragma once

#include "ir/type.h"

namespace hagane::ir {

/// One index for each axis of a shape.
using Position = std::vector<Expr>;

/// Variable i along axis i.
Position any_position(const Shape& shape);

Expr dot(const Position& position, const Shape& strides);

/// Between a position and its place in row-major order.
Expr flatten(const Position& position, const Shape& shape);
Position unflatten(const Expr& flat, const Shape& shape);

}  // namespace hagane::ir
