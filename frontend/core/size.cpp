// Size and Scalar, and the conversions between them and the IR's expressions.

#include <ostream>

#include "frontend/compile/trace.h"
#include "frontend/core/access.h"
#include "frontend/core/context.h"

namespace hagane {
namespace detail {
namespace {

using ir::Expr;

bool is_current(uint32_t trace) { return context().trace != nullptr && context().trace->id() == trace; }

/// Rounds towards zero, as C++ does.
Expr truncating_div(const Expr& a, const Expr& b) {
  if (same_size(b, 0)) fail("cannot divide the size {} by zero", size_hint(a));
  const int64_t sign_a = size_le(0, a) ? 1 : -1;
  const int64_t sign_b = size_le(0, b) ? 1 : -1;
  return ir::floor_div(a * sign_a, b * sign_b) * (sign_a * sign_b);
}

}  // namespace

Expr to_expr(const Size& size) {
  const TracedSize* traced = Access::traced(size);
  return traced != nullptr && is_current(traced->trace) ? canonical_size(traced->size) : Expr(Access::hint(size));
}

Size to_size(const Expr& size) {
  const Expr known = canonical_size(size);
  if (known.is_constant()) return known.constant();
  return Access::with_trace(Size(size_hint(known)), {context().trace->id(), known});
}

Sizes to_sizes(const ir::Shape& shape) {
  Sizes sizes;
  sizes.reserve(shape.size());
  for (const Expr& size : shape) sizes.push_back(to_size(size));
  return sizes;
}

ir::Shape to_shape(const Sizes& sizes) {
  ir::Shape shape;
  shape.reserve(sizes.size());
  for (const Size& size : sizes) shape.push_back(to_expr(size));
  check_shape(shape);
  return shape;
}

Size combine_sizes(SizeOp op, const Size& a, const Size& b) {
  const Expr left = to_expr(a);
  const Expr right = to_expr(b);
  switch (op) {
    case SizeOp::Add: return to_size(left + right);
    case SizeOp::Subtract: return to_size(left - right);
    case SizeOp::Multiply: return to_size(left * right);
    case SizeOp::Divide: return to_size(truncating_div(left, right));
    case SizeOp::Remainder: return to_size(left - truncating_div(left, right) * right);
    case SizeOp::Min: return to_size(ir::min(left, right));
    case SizeOp::Max: return to_size(ir::max(left, right));
  }
  ir::internal_error("unknown operation on sizes");
}

bool sizes_equal(const Size& a, const Size& b) { return same_size(to_expr(a), to_expr(b)); }

bool size_less(const Size& a, const Size& b) { return !size_le(to_expr(b), to_expr(a)); }

const TracedScalar* traced_here(const Scalar& scalar) {
  const TracedScalar* traced = Access::traced(scalar);
  return traced != nullptr && is_current(traced->trace) ? traced : nullptr;
}

std::optional<ir::Literal> known_value(const Scalar& value) {
  const TracedScalar* traced = traced_here(value);
  const bool varies = traced != nullptr && (traced->argument >= 0 || !to_expr(traced->size).is_constant());
  return varies ? std::nullopt : std::optional(Access::hint(value));
}

ir::Expr to_integer_expr(const Scalar& value) {
  const TracedScalar* traced = traced_here(value);
  return traced != nullptr && traced->argument < 0 ? to_expr(traced->size) : ir::Expr(value.to<int64_t>());
}

Scalar to_scalar(const ir::Literal& literal) {
  if (literal.dtype() == DType::Bool) return literal.integer() != 0;
  return is_floating_point(literal.dtype()) ? Scalar(literal.real()) : Scalar(literal.integer());
}

}  // namespace detail

int64_t Size::specialize() const {
  detail::same_size(detail::to_expr(*this), value_);
  return value_;
}

bool operator==(const Sizes& a, const Sizes& b) { return std::ranges::equal(a, b, detail::sizes_equal); }

std::ostream& operator<<(std::ostream& stream, const Size& size) { return stream << detail::Access::hint(size); }

std::ostream& operator<<(std::ostream& stream, const Sizes& sizes) {
  ir::Shape hints;
  for (const Size& size : sizes) hints.emplace_back(detail::Access::hint(size));
  return stream << ir::to_string(hints);
}

Scalar::Scalar(const Size& size) : integer_(detail::Access::hint(size)) {
  if (const detail::TracedSize* traced = detail::Access::traced(size)) {
    traced_ = std::make_shared<const detail::TracedScalar>(detail::TracedScalar{traced->trace, -1, size});
  }
}

void Scalar::specialize() const {
  if (detail::traced_here(*this) == nullptr) return;
  if (traced_->argument >= 0) {
    detail::context().trace->guard_scalar(traced_->argument);
  } else {
    detail::same_size(detail::to_expr(traced_->size), integer_);
  }
}

std::partial_ordering Scalar::compare(const Scalar& other) const {
  if (dtype_ == DType::Float64 || other.dtype_ == DType::Float64) return to<double>() <=> other.to<double>();
  return to<int64_t>() <=> other.to<int64_t>();
}

}  // namespace hagane
