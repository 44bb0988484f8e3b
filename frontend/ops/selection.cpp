// Ops that choose between values, element by element.

#include <hagane/ops.h>

#include "frontend/ops/promotion.h"
#include "frontend/ops/rearrange.h"

namespace hagane {
namespace {

using namespace detail;

Tensor choose(const Tensor& condition, const Tensor& chosen, const Tensor& otherwise) {
  if (condition.dtype() != DType::Bool) fail("the mask must be bool, not {}", describe(condition));
  return record_pointwise(ir::Op::Select, {condition, chosen, otherwise});
}

Tensor triangle(std::string_view name, Location where, bool lower, const Tensor& input, const Size& diagonal) {
  const OpScope scope(name, where);
  if (input.dim() < 2) fail("needs two or more dimensions, not {}", describe(input));
  const ir::Shape matrix = subshape(shape_of(input), -2, input.dim());
  const Tensor above = iota(matrix, 1) - iota(matrix, 0);
  return choose(lower ? above <= diagonal : above >= diagonal, input, scalar_tensor(0, input.dtype()));
}

}  // namespace

Tensor where(const Tensor& condition, const Operand& input, const Operand& other, Location where) {
  const OpScope scope("where", where);
  const DType dtype = result_type({input, other});
  return choose(condition, to_stored_value(input, dtype), to_stored_value(other, dtype));
}

Tensor masked_fill(const Tensor& input, const Tensor& mask, const Operand& value, Location where) {
  const OpScope scope("masked_fill", where);
  if (value.is_tensor() && value.tensor().dim() > 0) {
    fail("the value must have no dimensions, but is {}", describe(value.tensor()));
  }
  return choose(mask, to_stored_value(value, input.dtype()), input);
}

// With `maximum` and `minimum`, an input that lies on a bound would get only half of its gradient.
Tensor clamp(const Tensor& input, const std::optional<Operand>& min, const std::optional<Operand>& max,
             Location where) {
  const OpScope scope("clamp", where);
  if (!min && !max) fail("needs a minimum or a maximum");
  const DType dtype = result_type({input, min.value_or(input), max.value_or(input)});
  Tensor result = cast(input, dtype);
  if (min) {
    const Tensor low = to_stored_value(*min, dtype);
    result = choose((result < low) | isnan(low), low, result);
  }
  if (max) {
    const Tensor high = to_stored_value(*max, dtype);
    result = choose((result > high) | isnan(high), high, result);
  }
  return result;
}

Tensor clamp_min(const Operand& input, const Operand& other, Location where) {
  const OpScope scope("clamp_min", where);
  return clamp(to_tensor(input, result_type({input, other})), other);
}

Tensor clamp_max(const Operand& input, const Operand& other, Location where) {
  const OpScope scope("clamp_max", where);
  return clamp(to_tensor(input, result_type({input, other})), std::nullopt, other);
}

// Measuring from the nearer end makes the result exact at both.
Tensor lerp(const Tensor& input, const Tensor& end, const Operand& weight, Location where) {
  const OpScope scope("lerp", where);
  require_floats(input);
  require_same_dtype(input, end);
  if (weight.is_tensor() && weight.tensor().dim() > 0) require_same_dtype(input, weight.tensor());
  const Tensor from = widen(input);
  const Tensor to = widen(end);
  const Tensor fraction = to_tensor(weight, from.dtype());
  const Tensor near_start = abs(fraction) < 0.5;
  const Tensor step = choose(near_start, fraction, fraction - 1) * (to - from);
  return cast(choose(near_start, from, to) + step, input.dtype());
}

Tensor tril(const Tensor& input, const Size& diagonal, Location where) {
  return triangle("tril", where, true, input, diagonal);
}

Tensor triu(const Tensor& input, const Size& diagonal, Location where) {
  return triangle("triu", where, false, input, diagonal);
}

}  // namespace hagane
