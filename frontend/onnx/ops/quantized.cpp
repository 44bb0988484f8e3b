#include "frontend/onnx/ops/quantized.h"

namespace hagane::onnx {
namespace {

bool is_byte(DType dtype) { return dtype == DType::UInt8 || dtype == DType::Int8; }

/// x - zero_point in int32, which stays a plain widening where that is 0.
Tensor centred(const Tensor& x, const Tensor& zero_point) {
  const std::optional<ir::Literal> known = uniform_value(zero_point);
  return known && known->bits() == 0 ? cast(x, DType::Int32) : cast(x, DType::Int32) - cast(zero_point, DType::Int32);
}

/// The scale and the zero point of a QuantizeLinear or a DequantizeLinear.
Quantized parameters_of(const Operation& op, DType levels) {
  const Tensor& x = op[0];
  const Tensor zero_point = op.has_input(2) ? op[2] : filled({levels, 0});
  const int64_t block = op.integer("block_size", 0);
  if (block <= 0) return with_parameters(x, op[1], zero_point, op.integer("axis", 1));
  const int64_t axis = op.axis(1, x.dim());
  const auto spread = [&](const Tensor& values) {
    if (values.dim() != x.dim()) return values;
    return part_of(repeated(values, axis, block), axis, 0, size_of(x, axis));
  };
  return with_parameters(x, spread(op[1]), spread(zero_point), axis);
}

Tensor quantize_linear(const Operation& op) {
  const auto [x, scale, zero_point] = parameters_of(op, op.dtype("output_dtype", DType::UInt8));
  const DType precision = op.dtype("precision", real_dtype(scale.dtype()));
  return quantize(cast(x, precision), cast(scale, precision), zero_point);
}

Tensor dequantize_linear(const Operation& op) {
  const Quantized source = parameters_of(op, op[0].dtype());
  if (!ir::is_integer(op[0].dtype())) fail("needs integers, not {}", describe(op[0]));
  const DType dtype = op.dtype("output_dtype", op[1].dtype());
  if (dtype == DType::Float32) op.set_quantized(source);
  return cast(cast(centred(source.levels, source.zero_point), DType::Float32) * widen(source.scale), dtype);
}

Tensors quantize_dynamically(const Operation& op) {
  const Tensor x = with_shape(op[0], {-1}).detach();
  const Tensor low = clamp_max(reshaped(reduced(Op::Amin, x, {0}), {}), 0);
  const Tensor high = clamp_min(reshaped(reduced(Op::Amax, x, {0}), {}), 0);
  const Tensor scale = where(high == low, 1, (high - low) / 255);
  const Tensor zero_point = quantize(-low, scale, filled({DType::UInt8, 0}));
  return {quantize(op[0], scale, zero_point), scale, zero_point};
}

}  // namespace

Tensor IntegerProduct::sums(const Quantized& left, const Quantized& right) const {
  for (const Tensor& levels : {left.levels, right.levels}) {
    if (!is_byte(levels.dtype())) fail("multiplies 8-bit integers, not {}", describe(levels));
  }
  const auto as_unsigned = [](const Tensor& x) {
    return x.dtype() == DType::UInt8 ? x : cast(cast(x, DType::Int32) + 128, DType::UInt8);
  };
  const Tensor zero_point = as_unsigned(left.zero_point);
  const Tensor weights = centred(right.levels, right.zero_point);
  return multiply(as_unsigned(left.levels), zero_point, weights) - cast(zero_point, DType::Int32) * sum_right(weights);
}

Quantized with_parameters(const Tensor& levels, const Tensor& scale, const Tensor& zero_point, int64_t axis) {
  const auto fitted = [&](const Tensor& values) {
    if (values.numel() == 1) return reshaped(values, {});
    const Tensor aligned = values.dim() == 1 ? along_axis(values, axis, levels.dim()) : values;
    broadcast_operand("a scale or a zero point", aligned, shape_of(levels));
    return aligned;
  };
  return {levels, scale.defined() ? fitted(scale) : filled({DType::Float32, 1}),
          zero_point.defined() ? fitted(zero_point) : filled({levels.dtype(), 0})};
}

bool is_bytes_along(const Quantized* value, std::optional<int64_t> axis) {
  if (value == nullptr || !is_byte(value->levels.dtype())) return false;
  const int64_t rank = value->levels.dim();
  const auto fits = [&](const Tensor& values) {
    return values.dim() == 0 || (axis && values.dim() == rank && values.numel() == values.size(*axis));
  };
  return rank >= 2 && fits(value->scale) && fits(value->zero_point);
}

// Through int32, a float becomes a byte in one instruction.
Tensor quantize(const Tensor& x, const Tensor& scale, const Tensor& zero_point) {
  const DType dtype = zero_point.dtype();
  if (!is_byte(dtype) && dtype != DType::Int16) fail("quantising to {} is not supported", dtype);
  const Tensor level = round(cast(x / scale, DType::Float32)) + cast(zero_point, DType::Float32);
  const Tensor kept = clamp(level, ir::Literal::lowest(dtype).integer(), ir::Literal::highest(dtype).integer());
  return cast(cast(kept, DType::Int32), dtype);
}

Importers quantization_ops() {
  return {
      {"DequantizeLinear", dequantize_linear},
      {"DynamicQuantizeLinear", quantize_dynamically},
      {"QuantizeLinear", quantize_linear},
  };
}

}  // namespace hagane::onnx
