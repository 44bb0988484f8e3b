#include "ir/position.h"

namespace hagane::ir {

Position any_position(const Shape& shape) {
  Position position(shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis)
    position[axis] = Expr::variable(static_cast<int>(axis), shape[axis]);
  return position;
}

Expr dot(const Position& position, const Shape& strides) {
  Expr sum = 0;
  for (size_t axis = 0; axis < position.size(); ++axis) sum += position[axis] * strides[axis];
  return sum;
}

Expr flatten(const Position& position, const Shape& shape) { return dot(position, row_major_strides(shape)); }

Position unflatten(const Expr& flat, const Shape& shape) {
  Position position = row_major_strides(shape);
  bool leading = true;  // the leading axis needs no remainder, since `flat` is in range
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Expr quotient = shape[axis] == 1 ? 0 : floor_div(flat, position[axis]);
    position[axis] = leading ? quotient : mod(quotient, shape[axis]);
    leading = leading && shape[axis] == 1;
  }
  return position;
}

}  // namespace hagane::ir
