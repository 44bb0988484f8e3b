// The norms of [n, c, sizes...] that scale and shift each channel.

#include "ir/composites/expansions.h"

namespace hagane::ir::expansion {
namespace {

Term input(const Term& x) {
  if (x.rank() < 2) fail(x.origin(), "needs a batch and channels, not {}", x.type());
  return real(x);
}

/// A value for each channel, in the dtype and with the rank of `x`.
Term per_channel(std::string_view role, const Term& given, const Term& x) {
  require_floats(x.origin(), given.type());
  require_shape(x.origin(), role, given.type(), {x.size(1)});
  Shape shape(x.rank(), 1);
  shape[1] = x.size(1);
  return reshape(cast(given, x.dtype()), shape);
}

Axes all_but_channels(const Term& x) {
  Axes axes = axis_range(1, x.rank());
  axes[0] = 0;
  return axes;
}

/// [n, c, sizes...] as [n, groups, c / groups, sizes...].
Term split_channels(const Term& x, int64_t groups) {
  const std::optional<Expr> share = groups > 0 ? divide_exactly(x.size(1), groups) : std::nullopt;
  if (!share) fail(x.origin(), "cannot divide the channels of {} into {} groups", x.type(), groups);
  Shape shape = x.shape();
  shape[1] = *share;
  shape.insert(shape.begin() + 1, groups);
  return reshape(x, shape);
}

}  // namespace

Terms batch_norm(const Terms& operands, const Attributes& attributes) {
  const Term x = input(operands[0]);
  const Term weight = per_channel("the weight", operands[1], x);
  const Term bias = per_channel("the bias", operands[2], x);
  const Axes axes = all_but_channels(x);
  const Term elements = count(x, axes);

  const Term centre = sum(x, axes) / elements;
  const Term centred = x - centre;
  const Term squares = sum(centred * centred, axes);
  const Term rstd = 1 / sqrt(squares / elements + attributes[attr::kEpsilon]);
  const Shape channels = {x.size(1)};
  return {cast(centred * (rstd * weight) + bias, operands[0].dtype()), reshape(centre, channels),
          reshape(rstd, channels), reshape(squares / (elements - 1), channels)};
}

Terms batch_norm_eval(const Terms& operands, const Attributes& attributes) {
  const Term x = input(operands[0]);
  const Term weight = per_channel("the weight", operands[1], x);
  const Term bias = per_channel("the bias", operands[2], x);
  const Term centre = per_channel("the mean", operands[3], x);
  const Term variance = per_channel("the variance", operands[4], x);
  const Term scale = weight / sqrt(variance + attributes[attr::kEpsilon]);
  return {cast((x - centre) * scale + bias, operands[0].dtype())};
}

Terms batch_norm_backward(const Terms& operands, const Attributes& /*attributes*/) {
  const Term g = gradient(operands[0], operands[1].type());
  const Term x = input(operands[1]);
  const Term weight = per_channel("the weight", operands[2], x);
  const Term centred = x - per_channel("the mean", operands[3], x);
  const Term rstd = per_channel("rstd", operands[4], x);
  const Axes axes = all_but_channels(x);
  const Term elements = count(x, axes);

  const Term dbias = sum(g, axes);
  const Term dweight = sum(g * centred, axes) * rstd;
  const Term dx = (g - dbias / elements - centred * (dweight * rstd / elements)) * (rstd * weight);
  return {cast(dx, operands[1].dtype()), reshape(dweight, {x.size(1)}), reshape(dbias, {x.size(1)})};
}

Terms group_norm(const Terms& operands, const Attributes& attributes) {
  const int64_t groups = attributes[attr::kGroups];
  const Term whole = input(operands[0]);
  const Term x = split_channels(whole, groups);
  const Term weight = split_channels(per_channel("the weight", operands[1], whole), groups);
  const Term bias = split_channels(per_channel("the bias", operands[2], whole), groups);
  const Axes axes = axis_range(2, x.rank());
  const Term elements = count(x, axes);

  const Term centre = sum(x, axes) / elements;
  const Term centred = x - centre;
  const Term rstd = 1 / sqrt(sum(centred * centred, axes) / elements + attributes[attr::kEpsilon]);
  const Term y = cast(centred * rstd * weight + bias, operands[0].dtype());
  const Shape statistic = {x.size(0), groups};
  return {reshape(y, whole.shape()), reshape(centre, statistic), reshape(rstd, statistic)};
}

Terms group_norm_backward(const Terms& operands, const Attributes& attributes) {
  const int64_t groups = attributes[attr::kGroups];
  const Term whole = input(operands[1]);
  const Term x = split_channels(whole, groups);
  const Term g = split_channels(gradient(operands[0], operands[1].type()), groups);
  const Term weight = split_channels(per_channel("the weight", operands[2], whole), groups);
  const auto statistic = [&](std::string_view role, const Term& given) {
    Shape shape = {x.size(0), groups};
    require_type(x.origin(), role, given.type(), {x.dtype(), shape});
    shape.resize(x.rank(), 1);
    return reshape(given, shape);
  };
  const Term rstd = statistic("rstd", operands[4]);
  const Term normalized = (x - statistic("the mean", operands[3])) * rstd;

  // One pass gives two sums for each channel of each sample, and all the other sums follow from those.
  const Axes spatial = axis_range(3, x.rank());
  const Term shifts = sum(g, spatial);
  const Term tilts = sum(g * normalized, spatial);
  const Term elements = count(x, axis_range(2, x.rank()));
  const Term dx =
      (g * weight - sum(shifts * weight, {2}) / elements - normalized * (sum(tilts * weight, {2}) / elements)) * rstd;
  const Shape channels = {whole.size(1)};
  return {reshape(cast(dx, operands[1].dtype()), whole.shape()), reshape(sum(tilts, {0}), channels),
          reshape(sum(shifts, {0}), channels)};
}

}  // namespace hagane::ir::expansion
