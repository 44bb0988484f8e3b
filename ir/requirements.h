// The checks that type rules and expansions share. Each throws an Error that names `origin`.
#pragma once

#include "ir/op.h"

namespace hagane::ir {

/// `origin`, with the name of `op` unless it has the user's word for it.
inline Origin named(Origin origin, Op op) {
  if (origin.op.empty()) origin.op = to_string(op);
  return origin;
}

void require_floats(const Origin& origin, const TensorType& type);
void require_axis(const Origin& origin, const TensorType& type, int64_t axis);
void require_ascending_axes(const Origin& origin, const TensorType& type, const Axes& axes);

/// `role` is how the message calls the operand: "the weight".
void require_type(const Origin& origin, std::string_view role, const TensorType& type, const TensorType& expected);
void require_shape(const Origin& origin, std::string_view role, const TensorType& type, const Shape& expected);

/// No size is negative, there are at most kMaxRank of them, and their product is neither too large nor too long.
void require_valid(const Origin& origin, const TensorType& type);

}  // namespace hagane::ir
