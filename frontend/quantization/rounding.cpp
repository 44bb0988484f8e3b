#include "frontend/quantization/rounding.h"

#include <hagane/ops.h>
#include <hagane/quantization.h>

#include "frontend/ops/promotion.h"

namespace hagane {
namespace {

using namespace detail;

constexpr int64_t kLeastWeight = -128;
constexpr int64_t kGreatestWeight = 127;

Tensor fake_quantize(const Tensor& input, const Tensor& scale, const Tensor& zero_point, int64_t low, int64_t high) {
  if (low > high) fail("quant_min {} is above quant_max {}", low, high);
  const Tensor x = widen(input);
  const Tensor step = cast(scale.detach(), x.dtype());
  const Tensor zero = cast(zero_point.detach(), x.dtype());
  const Tensor level = round(x.detach() * reciprocal(step)) + zero;
  const Tensor kept = clamp(level, low, high);
  return cast((kept - zero) * step + where(kept == level, x - x.detach(), 0), input.dtype());
}

Tensor weight_scales(const Tensor& weight) {
  require_floats(weight);
  if (weight.dim() < 2 || weight.numel() == 0)
    fail("needs a matrix or filters with elements, not {}", describe(weight));
  const Tensor greatest = cast(weight.detach(), DType::Float32).abs().flatten(1).amax(1);
  return clamp_min(greatest / ((kGreatestWeight - kLeastWeight) / 2.0), kLeastScale);
}

}  // namespace

namespace detail {

// A NaN and all that is too low become the least int32. `clamp` would read `x` twice, and so not fuse as readily.
Tensor to_bytes(const Tensor& x) {
  const Tensor whole = cast(round(minimum(x, scalar_tensor(255, x.dtype()))), DType::Int32);
  return cast(maximum(whole, scalar_tensor(0, DType::Int32)), DType::UInt8);
}

// The greatest weight of a channel lies half a step past the grid, and must not lose its gradient for that.
Tensor fake_quantize_weight(const Tensor& weight) {
  const auto [levels, scales] = quantization::quantize_weight(weight);
  return levels * before_ones(scales, weight.dim() - 1) + (weight - weight.detach());
}

Tensor before_ones(const Tensor& vector, int64_t ones) {
  Sizes sizes = vector.sizes();
  sizes.resize(1 + ones, 1);
  return vector.reshape(sizes);
}

}  // namespace detail

Tensor fake_quantize_per_tensor_affine(const Tensor& input, const Operand& scale, const Operand& zero_point,
                                       int64_t quant_min, int64_t quant_max, Location where) {
  const OpScope scope("fake_quantize_per_tensor_affine", where);
  require_floats(input);
  const auto number = [&](std::string_view role, const Operand& operand) {
    const Tensor value = to_tensor(operand, ir::compute_dtype(input.dtype()));
    if (value.numel() != 1) fail("the {} must be one number, not {}", role, describe(operand.tensor()));
    return value.reshape({});
  };
  return fake_quantize(input, number("scale", scale), number("zero point", zero_point), quant_min, quant_max);
}

Tensor fake_quantize_per_channel_affine(const Tensor& input, const Tensor& scale, const Tensor& zero_point,
                                        int64_t axis, int64_t quant_min, int64_t quant_max, Location where) {
  const OpScope scope("fake_quantize_per_channel_affine", where);
  require_floats(input);
  const int64_t along = wrap_dim(axis, input.dim());
  const auto per_channel = [&](std::string_view role, const Tensor& values) {
    if (input.dim() == 0 || !same_shape(shape_of(values), {shape_of(input)[along]})) {
      fail("the {} {} does not have one element for each position along dimension {} of {}", role, describe(values),
           axis, describe(input));
    }
    return before_ones(values, input.dim() - 1 - along);
  };
  return fake_quantize(input, per_channel("scale", scale), per_channel("zero point", zero_point), quant_min, quant_max);
}

namespace quantization {

std::tuple<Tensor, Tensor> quantize_weight(const Tensor& weight, Location where) {
  const OpScope scope("quantize_weight", where);
  const Tensor scales = weight_scales(weight);
  const Tensor levels = round(weight.detach() * before_ones(reciprocal(scales), weight.dim() - 1));
  return {cast(clamp(levels, kLeastWeight, kGreatestWeight), DType::Int8).contiguous(), scales};
}

Tensor weight_only_linear(const Tensor& input, const Tensor& weight, const Tensor& scale, const Tensor& bias,
                          Location where) {
  const OpScope scope("weight_only_linear", where);
  require_floats(input);
  if (weight.dtype() != DType::Int8 || weight.dim() != 2)
    fail("the weight must be a matrix of int8, not {}", describe(weight));
  const auto per_row = [&](std::string_view role, const Tensor& values) {
    if (!same_shape(shape_of(values), {shape_of(weight)[0]}))
      fail("the {} {} does not have one element for each row of {}", role, describe(values), describe(weight));
    return values;
  };
  const Tensor x = widen(input);
  const Tensor y = linear(x, cast(weight, x.dtype())) * per_row("scale", scale);
  return cast(bias.defined() ? y + per_row("bias", bias) : y, input.dtype());
}

}  // namespace quantization
}  // namespace hagane
