// PyTorch's rules for the dtype of a result, and the conversions of operands that follow from them.
#pragma once

#include "frontend/dispatch.h"

namespace hagane::detail {

/// The smallest dtype that stands for the values of both.
DType promote_types(DType a, DType b);

/// Tensors decide. Tensors of no dimensions, and after them numbers, count only if they are of a higher category:
/// bool, then integer, then floating point.
DType result_type(std::initializer_list<Operand> operands);

/// The dtype in which ops with real results treat `dtype`: float32 for integers and bools.
constexpr DType real_dtype(DType dtype) { return is_floating_point(dtype) ? dtype : DType::Float32; }

/// Whether converting keeps or raises the category, as the result of an in-place op must.
bool can_cast(DType from, DType to);

Tensor to_tensor(const Operand& operand, DType dtype);

/// `to_tensor` for a value that is stored rather than computed with. A number is refused if it overflows `dtype`, and
/// fills `shape` otherwise.
Tensor to_stored_value(const Operand& operand, DType dtype, const ir::Shape& shape = {});

/// A 16-bit float tensor as float32, for an op of several steps that rounds only once.
inline Tensor widen(const Tensor& tensor) { return cast(tensor, ir::compute_dtype(tensor.dtype())); }

void require_fits(const Scalar& number, DType dtype);
void require_floats(const Tensor& tensor);
void require_same_dtype(const Tensor& a, const Tensor& b);

/// Finishes an in-place op: writes its `result` into `self`, and gives `self`.
Tensor write_result(const Tensor& self, const Tensor& result);

}  // namespace hagane::detail
