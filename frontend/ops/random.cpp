// Random tensors. Each op takes one stream of Philox's bits.

#include <hagane/autograd.h>
#include <hagane/ops.h>

#include <limits>

#include "frontend/ops/promotion.h"
#include "frontend/ops/rearrange.h"

namespace hagane {
namespace {

using namespace detail;
using ir::Op;
namespace attr = ir::attr;

Tensor draw(Op distribution, const ir::Shape& shape, DType dtype) {
  if (!is_floating_point(dtype)) fail("needs a floating-point dtype, not {}", dtype);
  const auto [seed, stream] = next_random_stream();
  return record(distribution, {seed, stream}, {attr::kDType(dtype), attr::kShape(shape)});
}

std::optional<double> known_number(const Operand& operand) {
  const std::optional<ir::Literal> value = operand.is_tensor() ? std::nullopt : known_value(operand.scalar());
  return value ? std::optional(value->cast(DType::Float64).real()) : std::nullopt;
}

void require_probability(double p) {
  const bool valid = p >= 0 && p <= 1;
  if (!valid) fail("the probability must be between 0 and 1, not {}", p);
}

/// Bools that are true with probability `p`.
Tensor coin_flips(const ir::Shape& shape, const Operand& p) {
  if (p.is_tensor()) require_floats(p.tensor());
  if (const auto known = known_number(p)) require_probability(*known);
  const DType dtype = p.is_tensor() ? ir::compute_dtype(p.tensor().dtype()) : DType::Float32;
  return draw(Op::Uniform, shape, dtype) < p;
}

}  // namespace

Tensor rand(const Sizes& sizes, TensorOptions options, Location where) {
  const OpScope scope("rand", where);
  place_results_on(options.device);
  return draw(Op::Uniform, to_shape(sizes), options.dtype.value_or(DType::Float32));
}

Tensor randn(const Sizes& sizes, TensorOptions options, Location where) {
  const OpScope scope("randn", where);
  place_results_on(options.device);
  return draw(Op::Normal, to_shape(sizes), options.dtype.value_or(DType::Float32));
}

Tensor rand_like(const Tensor& input, std::optional<DType> dtype, Location where) {
  const OpScope scope("rand_like", where);
  return draw(Op::Uniform, shape_of(input), dtype.value_or(input.dtype()));
}

Tensor randn_like(const Tensor& input, std::optional<DType> dtype, Location where) {
  const OpScope scope("randn_like", where);
  return draw(Op::Normal, shape_of(input), dtype.value_or(input.dtype()));
}

Tensor randint(const Size& high, const Sizes& sizes, TensorOptions options, Location where) {
  return randint(0, high, sizes, options, where);
}

Tensor randint(const Size& low, const Size& high, const Sizes& sizes, TensorOptions options, Location where) {
  const OpScope scope("randint", where);
  place_results_on(options.device);
  const DType dtype = options.dtype.value_or(DType::Int64);
  const int64_t lowest = size_hint(to_expr(low));
  const int64_t bound = size_hint(to_expr(high));
  if (low >= high) fail("there is no integer in [{}, {})", lowest, bound);
  if (int64_t count = 0; __builtin_sub_overflow(bound, lowest, &count)) {
    fail("[{}, {}) holds 2^63 integers or more", lowest, bound);
  }
  require_fits(low, dtype);
  require_fits(high - 1, dtype);

  const ir::Shape shape = to_shape(sizes);
  const auto [seed, stream] = next_random_stream();
  const Tensor position = reshaped(iota({ir::element_count(shape)}, 0), shape);
  const Tensor bits = record_pointwise(Op::Philox, {seed, stream, position}) & std::numeric_limits<int64_t>::max();
  return cast(fmod(bits, high - low) + low, dtype);
}

Tensor bernoulli(const Tensor& probabilities, Location where) {
  const OpScope scope("bernoulli", where);
  return cast(coin_flips(shape_of(probabilities), probabilities), probabilities.dtype());
}

// A race: each class arrives after an exponential time divided by its weight, and the first ones win.
Tensor multinomial(const Tensor& weights, int64_t num_samples, bool replacement, Location where) {
  const OpScope scope("multinomial", where);
  const NoGradGuard no_grad;
  require_floats(weights);
  if (weights.dim() != 1 && weights.dim() != 2) fail("needs one or two dimensions, not {}", describe(weights));
  if (num_samples < 1) fail("cannot draw {} samples", num_samples);
  if (!replacement && num_samples > weights.size(-1)) {
    fail("cannot draw {} samples from {} without replacement", num_samples, describe(weights));
  }

  const ir::Shape rows = subshape(shape_of(weights), 0, -1);
  const ir::Expr classes = shape_of(weights).back();
  const Tensor weight = reshaped(widen(weights), joined(rows, {1, classes}));
  const int64_t races = replacement ? num_samples : 1;
  const Tensor time = -log(draw(Op::Uniform, joined(rows, {races, classes}), weight.dtype()));
  const Tensor speed = hagane::where(weight > 0, weight / time, -1);
  const Tensor winners = races == num_samples ? argmax(speed, -1) : std::get<1>(topk(speed.squeeze(-2), num_samples));

  // Weights that are no distribution give the class -1, which the lookup reports.
  const Tensor valid = all(isfinite(weight) & (weight >= 0), -1) & any(weight > 0, -1);
  return gather(iota(shape_of(weights), weights.dim() - 1), -1, hagane::where(valid, winners, -1));
}

Tensor dropout(const Tensor& input, double p, bool training, Location where) {
  const OpScope scope("dropout", where);
  require_probability(p);
  if (!training || p == 0) return input;
  require_floats(input);
  if (p == 1) return input * 0;
  return input * (cast(coin_flips(shape_of(input), 1 - p), input.dtype()) * (1 / (1 - p)));
}

Tensor Tensor::uniform_(const Scalar& from, const Scalar& to, Location where) const {
  const OpScope scope("uniform_", where);
  const auto low = known_number(from);
  const auto high = known_number(to);
  if (low && high && *low > *high) fail("the range from {} to {} is empty", *low, *high);
  const Tensor unit = widen(draw(Op::Uniform, shape_of(*this), dtype()));
  const Tensor start = scalar_tensor(from, unit.dtype());
  return write_result(*this, unit * (to - start) + start);
}

Tensor Tensor::normal_(const Scalar& mean, const Scalar& std, Location where) const {
  const OpScope scope("normal_", where);
  if (const auto spread = known_number(std); spread && *spread < 0) fail("std cannot be negative, but is {}", *spread);
  return write_result(*this, draw(Op::Normal, shape_of(*this), ir::compute_dtype(dtype())) * std + mean);
}

Tensor Tensor::bernoulli_(const Operand& p, Location where) const {
  const OpScope scope("bernoulli_", where);
  return write_result(*this, coin_flips(shape_of(*this), p));
}

}  // namespace hagane
