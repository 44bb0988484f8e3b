// Convolution and its two gradients, each as a product with a view of windows. No window is ever copied.

#include "ir/composites/expansions.h"
#include "ir/composites/windows.h"

namespace hagane::ir::expansion {
namespace {

void require_numbers(const Terms& operands) {
  const Term& first = operands[0];
  if (first.dtype() == DType::Bool) fail(first.origin(), "needs numbers, not {}", first.type());
  for (const Term& operand : operands) {
    if (operand.dtype() != first.dtype()) {
      fail(first.origin(), "the operands {} and {} differ in dtype", first.type(), operand.type());
    }
  }
}

/// How many of the channels that `axis` of `x` counts are in one group.
Expr per_group(const Term& x, int64_t axis, int64_t groups) {
  if (groups < 1) fail(x.origin(), "the number of groups must be positive, not {}", groups);
  const std::optional<Expr> share = divide_exactly(x.size(axis), groups);
  if (!share) fail(x.origin(), "cannot divide axis {} of {} into {} groups", axis, x.type(), groups);
  return *share;
}

/// Checks (x, weight, optional bias) as far as a convolution and its transpose agree, and gives the window.
Axes window_of(const Terms& operands) {
  const Origin& origin = operands[0].origin();
  if (operands.size() != 2 && operands.size() != 3) fail(origin, "takes 2 or 3 operands, not {}", operands.size());
  require_numbers(operands);
  const Term& weight = operands[1];
  if (weight.rank() != operands[0].rank()) {
    fail(origin, "the input {} and the weight {} differ in rank", operands[0].type(), weight.type());
  }
  Axes window;
  for (const Expr& size : spatial_sizes(weight)) {
    if (!size.is_constant()) fail(origin, "the window of the weight {} must be constant", weight.type());
    window.push_back(size.constant());
  }
  return window;
}

void require_channels(const Term& x, const Term& weight, const Expr& channels) {
  if (x.size(1) != channels) {
    fail(x.origin(), "the weight {} is for {} channels, but the input {} has {}", weight.type(), channels, x.type(),
         x.size(1));
  }
}

/// Adds the bias, if there is one, before the only rounding.
Term finish(Term image, const Terms& operands) {
  if (operands.size() == 3) {
    require_shape(image.origin(), "the bias", operands[2].type(), {image.size(-1)});
    image = image + widen(operands[2]);
  }
  return channels_first(cast(image, operands[0].dtype()));
}

/// Windows [n, counts..., taps..., groups * depth], and the ways to multiply them.
class Patches {
 public:
  Patches(const Term& windows, int64_t groups, Expr depth)
      : windows_(windows),
        rank_((windows.rank() - 2) / 2),
        positions_(windows.shape().begin(), windows.shape().begin() + 1 + rank_),
        taps_(windows.shape().begin() + 1 + rank_, windows.shape().end() - 1),
        groups_(groups),
        depth_(std::move(depth)) {}

  /// By filters [taps..., groups, depth, width], to [n, counts..., groups, width].
  Term times(const Term& filters) const {
    const Expr& width = filters.size(-1);
    const Shape result = joined(positions_, Shape{groups_, width});
    if (is_depthwise()) {
      const Term products = by_group() * reshape(filters, joined(taps_, Shape{groups_, width}));
      return reshape(sum(products, axis_range(1 + rank_, 1 + 2 * rank_)), result);
    }
    const Term grouped = permute(filters, joined(Axes{rank_}, axis_range(0, rank_), Axes{rank_ + 1, rank_ + 2}));
    const Term product = matmul(matrices(), reshape(grouped, {groups_, element_count(taps_) * depth_, width}));
    return reshape(permute(product, {1, 0, 2}), result);
  }

  /// Summed over the positions with an image of groups * width channels, to [groups, width, taps..., depth].
  Term correlated(const Term& image, const Expr& width) const {
    const Shape result = joined(Shape{groups_, width}, taps_, Shape{depth_});
    if (is_depthwise()) {
      const Term products = by_group() * reshape(image, joined(positions_, Shape(rank_, 1), Shape{groups_, width}));
      const Term totals = reshape(sum(products, axis_range(0, 1 + rank_)), {element_count(taps_), groups_ * width});
      return reshape(transpose(totals), result);
    }
    const Term columns = permute(reshape(image, {element_count(positions_), groups_, width}), {1, 0, 2});
    return reshape(transpose(matmul(transpose(matrices()), columns)), result);
  }

 private:
  /// One channel in a group leaves a matmul nothing to reuse, whereas a reduction can run across the groups.
  bool is_depthwise() const { return depth_ == 1 && groups_ > 1; }

  Term by_group() const { return reshape(windows_, joined(positions_, taps_, Shape{groups_, depth_})); }

  /// [groups, positions, taps * depth]
  Term matrices() const {
    const int64_t group = 1 + 2 * rank_;
    return reshape(permute(by_group(), joined(Axes{group}, axis_range(0, group), Axes{group + 1})),
                   {groups_, element_count(positions_), element_count(taps_) * depth_});
  }

  Term windows_;
  int64_t rank_;  // the number of spatial axes
  Shape positions_;
  Shape taps_;
  int64_t groups_;
  Expr depth_;
};

Term padded_windows(const Term& x, const Sliding& sliding) {
  const Term image = widen(channels_last(x));
  return windows(image, sliding, {image.dtype(), 0});
}

/// The taps of weight [groups * depth, width, window...] that serve `part`: [taps..., groups, depth, phases * width].
Term filters_for(const Term& weight, const Overlaps::Part& part, int64_t groups, const Expr& depth) {
  const Shape dense = row_major_strides(weight.shape());
  const Shape taps = taps_of(Overlaps::sources(part));
  const Shape phases = Overlaps::phase_counts(part);
  const Shape tap_strides(dense.begin() + 2, dense.end());
  Expr offset = 0;
  Shape back;
  for (size_t axis = 0; axis < part.size(); ++axis) {
    offset += part[axis].last_tap * tap_strides[axis];
    back.push_back(-part[axis].period * tap_strides[axis]);
  }
  const Term chosen = strided(weight, offset, joined(taps, Shape{groups, depth}, phases, Shape{weight.size(1)}),
                              joined(back, Shape{depth * dense[0], dense[0]}, tap_strides, Shape{dense[1]}));
  return reshape(chosen, joined(taps, Shape{groups, depth, element_count(phases) * weight.size(1)}));
}

}  // namespace

Terms convolution(const Terms& operands, const Attributes& attributes) {
  const Axes window = window_of(operands);
  const Term& x = operands[0];
  const Term& weight = operands[1];
  const int64_t groups = attributes[attr::kGroups];
  const Expr width = per_group(weight, 0, groups);
  const Expr& depth = weight.size(1);
  require_channels(x, weight, groups * depth);
  const Sliding sliding = slide_over(spatial_sizes(x), window, attributes, x.origin());

  const Term grouped = reshape(widen(weight), joined(Shape{groups, width, depth}, taps_of(sliding)));
  const Term filters = permute(grouped, joined(axis_range(3, grouped.rank()), Axes{0, 2, 1}));
  const Term y = Patches(padded_windows(x, sliding), groups, depth).times(filters);
  return {finish(reshape(y, image_shape(x.size(0), counts_of(sliding), weight.size(0))), operands)};
}

Terms convolution_transpose(const Terms& operands, const Attributes& attributes) {
  const Axes window = window_of(operands);
  const Term& y = operands[0];
  const Term weight = widen(operands[1]);
  const int64_t groups = attributes[attr::kGroups];
  const Expr depth = per_group(weight, 0, groups);
  const Expr& width = weight.size(1);
  require_channels(y, operands[1], weight.size(0));
  const Shape& sizes = attributes[attr::kShape];
  if (sizes.size() != window.size()) fail(y.origin(), "the shape {} does not suit {}", to_string(sizes), y.type());
  require_valid(y.origin(), {y.dtype(), sizes});

  const Overlaps overlaps(slide_like(spatial_sizes(y), window, attributes, y.origin()), sizes, y.origin());
  const Term image = widen(channels_last(y));
  const BorderedImage bordered = overlaps.border(image);
  const Term x = overlaps.assemble(image, groups * width, [&](const Overlaps::Part& part) {
    const Sliding sources = Overlaps::sources(part);
    const Shape steps = joined(Shape{y.size(0)}, counts_of(sources));
    const Shape phases = Overlaps::phase_counts(part);
    const Term product =
        Patches(bordered.windows(sources), groups, depth).times(filters_for(weight, part, groups, depth));
    const Term split = reshape(product, joined(steps, Shape{groups, element_count(phases), width}));
    const int64_t group = std::ssize(steps);
    return reshape(permute(split, joined(axis_range(0, group), Axes{group + 1, group, group + 2})),
                   joined(steps, phases, Shape{groups * width}));
  });
  return {finish(x, operands)};
}

Terms convolution_weight(const Terms& operands, const Attributes& attributes) {
  require_numbers(operands);
  const Term& y = operands[0];
  const Term& x = operands[1];
  const int64_t groups = attributes[attr::kGroups];
  const Axes& window = attributes[attr::kWindow];
  const Shape counts = spatial_sizes(y);
  if (x.rank() != y.rank() || x.size(0) != y.size(0)) {
    fail(x.origin(), "the gradient {} does not suit the input {}", y.type(), x.type());
  }
  const Sliding sliding = slide_like(counts, window, attributes, x.origin());
  const Expr depth = per_group(x, 1, groups);

  const Term totals =
      Patches(padded_windows(x, sliding), groups, depth).correlated(widen(channels_last(y)), per_group(y, 1, groups));
  return {channels_first(cast(reshape(totals, image_shape(y.size(1), taps_of(sliding), depth)), x.dtype()))};
}

}  // namespace hagane::ir::expansion
