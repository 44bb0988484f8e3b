// Means, variances and the norms made of them.

#include "ir/composites/expansions.h"

namespace hagane::ir::expansion {
namespace {

Term average(const Term& x, const Axes& axes) {
  const Term total = sum(x, axes);
  return total / count(x, axes);
}

/// The axes that a norm works over.
Axes normalized_axes(const Term& x, const Attributes& attributes) {
  require_axis(x.origin(), x.type(), attributes[attr::kAxis]);
  return axis_range(attributes[attr::kAxis], x.rank());
}

/// A norm's weight or bias, in the dtype of `x`.
Term parameter(std::string_view role, const Term& given, const Term& x, const Axes& axes) {
  require_floats(x.origin(), given.type());
  require_shape(x.origin(), role, given.type(), Shape(x.shape().begin() + axes.front(), x.shape().end()));
  return cast(given, x.dtype());
}

Term inverse_root_mean_square(const Term& x, const Axes& axes, const Attributes& attributes) {
  return 1 / sqrt(average(x * x, axes) + attributes[attr::kEpsilon]);
}

}  // namespace

Terms mean(const Terms& operands, const Attributes& attributes) {
  return {cast(average(real(operands[0]), attributes[attr::kAxes]), operands[0].dtype())};
}

// Two passes: the mean of the squares less the square of the mean cancels badly when the mean is large.
Terms variance(const Terms& operands, const Attributes& attributes) {
  const Term x = real(operands[0]);
  const Axes& axes = attributes[attr::kAxes];
  const Term centred = x - average(x, axes);
  const Term total = sum(centred * centred, axes);
  return {cast(total / maximum(count(x, axes) - attributes[attr::kCorrection], 0), operands[0].dtype())};
}

Terms layer_norm(const Terms& operands, const Attributes& attributes) {
  const Term x = real(operands[0]);
  const Axes axes = normalized_axes(x, attributes);
  const Term weight = parameter("the weight", operands[1], x, axes);
  const Term bias = parameter("the bias", operands[2], x, axes);

  const Term centre = average(x, axes);
  const Term centred = x - centre;
  const Term rstd = inverse_root_mean_square(centred, axes, attributes);
  return {cast(centred * rstd * weight + bias, operands[0].dtype()), centre, rstd};
}

Terms layer_norm_backward(const Terms& operands, const Attributes& attributes) {
  const Term g = gradient(operands[0], operands[1].type());
  const Term x = real(operands[1]);
  const Axes axes = normalized_axes(x, attributes);
  const Term weight = parameter("the weight", operands[2], x, axes);
  const Term& centre = operands[3];
  const Term& rstd = operands[4];
  TensorType statistic = x.type();
  for (const int64_t axis : axes) statistic.shape[axis] = 1;
  require_type(x.origin(), "the mean", centre.type(), statistic);
  require_type(x.origin(), "rstd", rstd.type(), statistic);

  const Term normalized = (x - centre) * rstd;
  const Term weighted = g * weight;
  const Term shift = average(weighted, axes);
  const Term tilt = normalized * average(weighted * normalized, axes);
  const Term dx = cast((weighted - shift - tilt) * rstd, operands[1].dtype());

  const Axes rows = axis_range(0, axes.front());
  return {dx, reshape(sum(g * normalized, rows), weight.shape()), reshape(sum(g, rows), weight.shape())};
}

Terms rms_norm(const Terms& operands, const Attributes& attributes) {
  const Term x = real(operands[0]);
  const Axes axes = normalized_axes(x, attributes);
  const Term weight = parameter("the weight", operands[1], x, axes);
  return {cast(x * inverse_root_mean_square(x, axes, attributes) * weight, operands[0].dtype())};
}

}  // namespace hagane::ir::expansion
