#include "ir/requirements.h"

#include <algorithm>

namespace hagane::ir {
namespace {

/// Strides and counts are products of sizes, whose normal form grows exponentially with the number that are sums.
constexpr size_t kMaxTerms = 1024;

}  // namespace

void require_floats(const Origin& origin, const TensorType& type) {
  if (!is_floating_point(type.dtype)) fail(origin, "needs a floating-point tensor, not {}", type);
}

void require_axis(const Origin& origin, const TensorType& type, int64_t axis) {
  if (axis < 0 || axis >= type.rank()) fail(origin, "{} has no axis {}", type, axis);
}

void require_ascending_axes(const Origin& origin, const TensorType& type, const Axes& axes) {
  for (const int64_t axis : axes) require_axis(origin, type, axis);
  if (std::ranges::adjacent_find(axes, std::greater_equal()) != axes.end()) {
    fail(origin, "the axes {} do not ascend", to_string(axes));
  }
}

void require_type(const Origin& origin, std::string_view role, const TensorType& type, const TensorType& expected) {
  if (type != expected) fail(origin, "{} must be {}, not {}", role, expected, type);
}

void require_shape(const Origin& origin, std::string_view role, const TensorType& type, const Shape& expected) {
  if (type.shape != expected) fail(origin, "{} must have shape {}, but is {}", role, to_string(expected), type);
}

void require_valid(const Origin& origin, const TensorType& type) {
  if (type.rank() > kMaxRank) fail(origin, "a tensor has at most {} axes, not {}", kMaxRank, type.rank());
  int64_t bytes = element_size(type.dtype);
  size_t terms = 1;
  for (const Expr& size : type.shape) {
    if (!size.is_constant()) terms *= size.monomials().size() + (size.constant() == 0 ? 0 : 1);
    if (terms > kMaxTerms) fail(origin, "the sizes of {} multiply out to more than {} terms", type, kMaxTerms);
    if (size.is_constant() ? size.constant() < 0 : prove_lt(size, 0)) fail(origin, "{} has a negative size", type);
    // Sizes of zero are left out, because the strides of an empty tensor have to fit too.
    const int64_t factor = size.is_constant() ? std::max<int64_t>(size.constant(), 1) : 1;
    if (__builtin_mul_overflow(bytes, factor, &bytes)) fail(origin, "{} is too large", type);
  }
}

}  // namespace hagane::ir
