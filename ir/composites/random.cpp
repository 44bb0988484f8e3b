// Random floats from Philox's bits. An element depends only on the seed, the stream and its row-major position, so it
// comes out the same however it is fused, split among threads or recomputed.

#include <cmath>
#include <numbers>

#include "ir/composites/expansions.h"

namespace hagane::ir::expansion {
namespace {

int significand_bits(DType dtype) {
  switch (dtype) {
    case DType::BFloat16: return 8;
    case DType::Float16: return 11;
    case DType::Float32: return 24;
    default: return 53;
  }
}

/// Checks the node, and gives each element's row-major position.
Term positions(const Terms& operands, const Attributes& attributes) {
  const Term& seed = operands[0];
  const TensorType type = {attributes[attr::kDType], attributes[attr::kShape]};
  require_type(seed.origin(), "the seed", seed.type(), {DType::Int64, {}});
  require_type(seed.origin(), "the stream", operands[1].type(), {DType::Int64, {}});
  require_floats(seed.origin(), type);
  require_valid(seed.origin(), type);
  return reshape(iota(seed, {element_count(type.shape)}, 0), type.shape);
}

Term random_bits(const Terms& operands, const Term& position) {
  const Shape& shape = position.shape();
  return position.emit(Op::Philox, {broadcast(operands[0], shape), broadcast(operands[1], shape), position});
}

/// The low bits as a float in [0, 1), in the dtype to compute in. It takes only as many as `dtype` holds, so that no
/// rounding can make it 1.
Term unit_interval(const Term& bits, DType dtype) {
  const int count = significand_bits(dtype);
  const Term field = bits & (std::ldexp(1, count) - 1);
  // Few vector units convert 64-bit integers.
  const Term narrow = cast(field, count < 32 ? DType::Int32 : DType::Int64);
  return cast(narrow, compute_dtype(dtype)) * std::ldexp(1, -count);
}

}  // namespace

Terms uniform(const Terms& operands, const Attributes& attributes) {
  const DType dtype = attributes[attr::kDType];
  return {cast(unit_interval(random_bits(operands, positions(operands, attributes)), dtype), dtype)};
}

// The Box-Muller transform.
Terms normal(const Terms& operands, const Attributes& attributes) {
  const DType wide = compute_dtype(attributes[attr::kDType]);
  const Term position = positions(operands, attributes);
  const Term bits = random_bits(operands, position);
  const Term more_bits = wide == DType::Float64 ? random_bits(operands, ~position) : bits >> 32;
  const Term radius = sqrt(-2 * log(1 - unit_interval(bits, wide)));
  const Term angle = 2 * std::numbers::pi * unit_interval(more_bits, wide);
  return {cast(radius * cos(angle), attributes[attr::kDType])};
}

}  // namespace hagane::ir::expansion
