#include "frontend/ops/promotion.h"

#include <algorithm>
#include <cmath>

namespace hagane::detail {
namespace {

int category(DType dtype) { return is_floating_point(dtype) ? 2 : static_cast<int>(dtype != DType::Bool); }

bool overflows(const ir::Literal& value, DType dtype) {
  if (dtype == DType::Bool || value.dtype() == DType::Bool) return false;
  const bool is_real = is_floating_point(value.dtype());
  const double number = is_real ? value.real() : static_cast<double>(value.integer());
  if (is_floating_point(dtype)) return std::isfinite(number) && std::isinf(value.cast(dtype).real());
  const auto highest = static_cast<double>(ir::Literal::highest(dtype).integer());
  // Small negative integers wrap around into uint8, as in PyTorch.
  const bool wraps = dtype == DType::UInt8 && !is_real;
  const double lowest = wraps ? -highest : static_cast<double>(ir::Literal::lowest(dtype).integer());
  return std::isnan(number) || number < lowest || number > highest;
}

}  // namespace

DType promote_types(DType a, DType b) {
  const auto [low, high] = std::minmax(a, b);
  if (low == DType::UInt8 && high == DType::Int8) return DType::Int16;
  if (low == DType::Float16 && high == DType::BFloat16) return DType::Float32;
  return high;
}

DType result_type(std::initializer_list<Operand> operands) {
  // Bool gives way to every other dtype, so it also stands for "no such operand".
  DType tensors = DType::Bool;
  DType points = DType::Bool;
  DType numbers = DType::Bool;
  for (const Operand& operand : operands) {
    if (operand.is_tensor()) {
      DType& group = operand.tensor().dim() > 0 ? tensors : points;
      group = promote_types(group, operand.tensor().dtype());
    } else {
      numbers = promote_types(numbers, std::min(operand.scalar().dtype(), DType::Float32));
    }
  }
  return std::ranges::max({tensors, points, numbers}, {}, category);
}

bool can_cast(DType from, DType to) { return category(from) <= category(to); }

Tensor to_tensor(const Operand& operand, DType dtype) {
  return operand.is_tensor() ? cast(operand.tensor(), dtype) : scalar_tensor(operand.scalar(), dtype);
}

Tensor to_stored_value(const Operand& operand, DType dtype, const ir::Shape& shape) {
  if (operand.is_tensor()) return cast(operand.tensor(), dtype);
  require_fits(operand.scalar(), dtype);
  return scalar_tensor(operand.scalar(), dtype, shape);
}

void require_fits(const Scalar& number, DType dtype) {
  const std::optional<ir::Literal> value = known_value(number);
  if (value && overflows(*value, dtype)) fail("{} does not fit in {}", *value, dtype);
}

void require_floats(const Tensor& tensor) {
  if (!is_floating_point(tensor.dtype())) fail("needs a floating-point tensor, not {}", describe(tensor));
}

void require_same_dtype(const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype()) fail("{} and {} differ in dtype", describe(a), describe(b));
}

Tensor write_result(const Tensor& self, const Tensor& result) {
  if (!can_cast(result.dtype(), self.dtype()) || !same_shape(shape_of(self), shape_of(result))) {
    fail("cannot write the result {} into {}", describe(result), describe(self));
  }
  write(self, cast(result, self.dtype()));
  return self;
}

}  // namespace hagane::detail
