// Pooling reduces a view of windows. Its backward forms gather from the windows that cover each element.

#include "ir/composites/expansions.h"
#include "ir/composites/windows.h"

namespace hagane::ir::expansion {
namespace {

/// The positions 0, 1, ... along `axis` of a value of that rank whose other sizes are 1.
Term positions_along(const Term& beside, int rank, int64_t axis, const Expr& count) {
  Shape shape(rank, 1);
  shape[axis] = count;
  return iota(beside, shape, axis);
}

Term integer(const Term& beside, const Expr& size) { return size_value(beside, size, DType::Int64); }
Term minimum(const Term& a, const Term& b) { return pointwise(Op::Minimum, a, b); }

void require_elements(const Term& x, const Shape& sizes) {
  if (std::ranges::count(sizes, 0) > 0) fail(x.origin(), "cannot pool over the empty sizes {}", to_string(sizes));
}

Sliding pool_windows(const Term& beside, const Shape& sizes, const Attributes& attributes) {
  require_elements(beside, sizes);
  Sliding sliding = slide_over(sizes, attributes[attr::kWindow], attributes, beside.origin());
  for (const Slide& slide : sliding) {
    if (-2 * slide.start > slide.span()) {
      fail(beside.origin(), "the padding {} is more than half of a window that spans {}", -slide.start, slide.span());
    }
  }
  return sliding;
}

/// The `shape` of a node, which must have a size for each spatial axis of `x`.
const Shape& other_sizes(const Term& x, const Attributes& attributes) {
  const Shape& sizes = attributes[attr::kShape];
  if (sizes.size() != spatial_sizes(x).size()) {
    fail(x.origin(), "the shape {} does not suit {}", to_string(sizes), x.type());
  }
  require_valid(x.origin(), {x.dtype(), sizes});
  return sizes;
}

/// The windows of the forward op, given the gradient at its result.
Sliding backward_windows(const Term& g, const Attributes& attributes) {
  require_floats(g.origin(), g.type());
  Sliding sliding = pool_windows(g, other_sizes(g, attributes), attributes);
  require_shape(g.origin(), "the gradient", g.type(), joined(Shape{g.size(0), g.size(1)}, counts_of(sliding)));
  return sliding;
}

/// Reduces [n, counts..., taps..., channels] to an image.
Term over_taps(Op op, const Term& windows) {
  const int64_t rank = windows.rank() / 2 - 1;
  const Term reduced = windows.emit(op, {windows}, {attr::kAxes(axis_range(1 + rank, 1 + 2 * rank))});
  const Shape counts(windows.shape().begin() + 1, windows.shape().begin() + 1 + rank);
  return reshape(reduced, image_shape(windows.size(0), counts, windows.size(-1)));
}

/// The maxima and their indices. `take` gives the windows of an image, with its second argument outside it.
Terms locate_maxima(const Term& x, const std::function<Term(const Term&, const Literal&)>& take) {
  const Shape sizes = spatial_sizes(x);
  const Term taps = take(channels_last(x), Literal::lowest(x.dtype()));
  const Term maxima = over_taps(Op::Amax, taps);
  Shape per_window = maxima.shape();
  per_window.insert(per_window.end() - 1, sizes.size(), 1);

  // The tap with the greatest key wins. Keys of maxima count down from `total` to 1, and those of NaNs up from there.
  const Expr count = element_count(sizes);
  const DType dtype = prove_lt(count, int64_t{1} << 30) ? DType::Int32 : DType::Int64;
  const Term total = size_value(x, count, dtype);
  const Term countdown = take(reshape(total - cast(iota(x, {count}, 0), dtype), image_shape(1, sizes, 1)), {dtype, 0});
  const Term keys = where(unequal(taps, taps), 2 * total + 1 - countdown,
                          where(equal(taps, reshape(maxima, per_window)), countdown, 0));
  const Term key = over_taps(Op::Amax, keys);
  return {channels_first(maxima), channels_first(cast(where(key > total, key - total - 1, total - key), DType::Int64))};
}

/// What each window's sum is divided by, as an image.
Term divisors(const Term& image, const Sliding& sliding, const Shape& sizes, const Attributes& attributes) {
  const auto number = [&](const Expr& value) { return size_value(image, value, image.dtype()); };
  if (attributes[attr::kDivisor] != 0) return number(attributes[attr::kDivisor]);
  Term product = number(1);
  for (int axis = 0; axis < std::ssize(sliding); ++axis) {
    const Slide& slide = sliding[axis];
    const int64_t low = attributes[attr::kCountIncludePad] ? slide.start : 0;
    const Expr high = sizes[axis] - low;
    if (low == slide.start && prove_le(low + (slide.count - 1) * slide.stride + slide.taps, high)) {
      product = product * number(slide.taps);
      continue;
    }
    const Term start = positions_along(image, image.rank(), axis + 1, slide.count) * integer(image, slide.stride) +
                       integer(image, slide.start);
    const Term end = minimum(start + integer(image, slide.taps), integer(image, high));
    product = product * cast(end - maximum(start, integer(image, low)), image.dtype());
  }
  return product;
}

/// The windows of an adaptive pool along one axis.
struct Bins {
  Term start;
  Term end;

  Bins(const Term& beside, int rank, int64_t axis, const Expr& size, const Expr& count) {
    const Term bin = positions_along(beside, rank, axis, count);
    const Term parts = integer(beside, max(count, 1));
    start = bin * integer(beside, size) / parts;
    end = ((bin + 1) * integer(beside, size) + parts - 1) / parts;
  }
};

/// Splits `axis` into `count` windows and their taps. Short windows are filled up with `fill`.
Term adaptive_windows(const Term& x, int64_t axis, const Expr& count, const Literal& fill) {
  const Expr& size = x.size(axis);
  const std::optional<Expr> even = divide_exactly(size, count);
  Shape shape = x.shape();
  shape[axis] = even ? *even : min(size, floor_div(size, max(count, 1)) + 2);
  shape.insert(shape.begin() + axis, count);
  if (even) return reshape(x, shape);

  const Bins bins(x, x.rank() + 1, axis, size, count);
  const Term index = bins.start + positions_along(x, x.rank() + 1, axis + 1, shape[axis + 1]);
  Shape flat = x.shape();
  flat[axis] = count * shape[axis + 1];
  const Term inside = reshape(broadcast(minimum(index, integer(x, size - 1)), shape), flat);
  const Term taps = x.emit(Op::Gather, {x, inside}, {attr::kAxes({axis}), attr::kWrap(false)});
  return where(index < bins.end, reshape(taps, shape), constant(x, fill, {}));
}

/// [n, counts..., taps..., channels]
Term adaptive_windows(Term image, const Shape& counts, const Literal& fill) {
  Axes bins;
  Axes taps;
  for (const Expr& count : counts) {
    bins.push_back(1 + 2 * std::ssize(bins));
    taps.push_back(bins.back() + 1);
    image = adaptive_windows(image, bins.back(), count, fill);
  }
  return permute(image, joined(Axes{0}, bins, taps, Axes{image.rank() - 1}));
}

Term adaptive_sums(const Term& image, const Shape& counts) {
  return over_taps(Op::Sum, adaptive_windows(image, counts, {image.dtype(), 0}));
}

Term adaptive_divisors(const Term& image, const Shape& sizes, const Shape& counts) {
  Term product = integer(image, 1);
  for (int axis = 0; axis < std::ssize(sizes); ++axis) {
    const std::optional<Expr> even = divide_exactly(sizes[axis], counts[axis]);
    const Bins bins(image, image.rank(), axis + 1, sizes[axis], counts[axis]);
    product = product * (even ? integer(image, *even) : bins.end - bins.start);
  }
  return cast(product, image.dtype());
}

/// Windows of sources as [n, steps..., taps..., phases..., channels], with one phase along each axis.
Term with_phase_axes(const Term& windows) {
  Shape shape = windows.shape();
  shape.insert(shape.end() - 1, windows.rank() / 2 - 1, 1);
  return reshape(windows, shape);
}

/// Sums such shares over the taps, to [n, steps..., phases..., channels].
Term sum_shares(const Term& shares, const Overlaps::Part& part) {
  const int64_t rank = std::ssize(part);
  Shape shape = shares.shape();
  shape.erase(shape.begin() + 1 + rank, shape.begin() + 1 + 2 * rank);
  const Shape places = joined(counts_of(Overlaps::sources(part)), Overlaps::phase_counts(part));
  return broadcast(reshape(sum(shares, axis_range(1 + rank, 1 + 2 * rank)), shape),
                   image_shape(shares.size(0), places, shares.size(-1)));
}

}  // namespace

Terms max_pool(const Terms& operands, const Attributes& attributes) {
  const Sliding sliding = pool_windows(operands[0], spatial_sizes(operands[0]), attributes);
  return locate_maxima(operands[0],
                       [&](const Term& image, const Literal& fill) { return windows(image, sliding, fill); });
}

Terms max_pool_backward(const Terms& operands, const Attributes& attributes) {
  const Sliding sliding = backward_windows(operands[0], attributes);
  const Term g = widen(channels_last(operands[0]));
  require_type(g.origin(), "the indices", operands[1].type(), {DType::Int64, operands[0].shape()});
  const Shape& sizes = attributes[attr::kShape];
  const DType dtype = prove_lt(element_count(sizes), int64_t{1} << 30) ? DType::Int32 : DType::Int64;

  const Overlaps overlaps(sliding, sizes, g.origin());
  const BorderedImage gradients = overlaps.border(g);
  const BorderedImage indices = overlaps.border(cast(channels_last(operands[1]), dtype));
  const Term dx = overlaps.assemble(g, g.size(-1), [&](const Overlaps::Part& part) {
    const int rank = static_cast<int>(part.size());
    Term own = integer(g, 0);
    for (int axis = 0; axis < rank; ++axis) {
      const Term step = positions_along(g, 2 + 3 * rank, 1 + axis, part[axis].sources.count);
      const Term phase = positions_along(g, 2 + 3 * rank, 1 + 2 * rank + axis, part[axis].count);
      own = own * integer(g, sizes[axis]) + step * integer(g, sliding[axis].stride) + phase +
            integer(g, part[axis].first);
    }
    const Sliding sources = Overlaps::sources(part);
    const Term won = equal(with_phase_axes(indices.windows(sources)), cast(own, dtype));
    return sum_shares(where(won, with_phase_axes(gradients.windows(sources)), 0), part);
  });
  return {channels_first(cast(dx, operands[0].dtype()))};
}

Terms avg_pool(const Terms& operands, const Attributes& attributes) {
  const Shape sizes = spatial_sizes(operands[0]);
  const Sliding sliding = pool_windows(operands[0], sizes, attributes);
  const Term image = widen(channels_last(operands[0]));
  const Term totals = over_taps(Op::Sum, windows(image, sliding, {image.dtype(), 0}));
  return {channels_first(cast(totals / divisors(image, sliding, sizes, attributes), operands[0].dtype()))};
}

Terms avg_pool_backward(const Terms& operands, const Attributes& attributes) {
  const Sliding sliding = backward_windows(operands[0], attributes);
  const Term g = widen(channels_last(operands[0]));
  const Shape& sizes = attributes[attr::kShape];

  const Overlaps overlaps(sliding, sizes, g.origin());
  const BorderedImage shares = overlaps.border(g / divisors(g, sliding, sizes, attributes));
  const Term dx = overlaps.assemble(g, g.size(-1), [&](const Overlaps::Part& part) {
    return sum_shares(with_phase_axes(shares.windows(Overlaps::sources(part))), part);
  });
  return {channels_first(cast(dx, operands[0].dtype()))};
}

Terms adaptive_max_pool(const Terms& operands, const Attributes& attributes) {
  const Shape& counts = other_sizes(operands[0], attributes);
  require_elements(operands[0], spatial_sizes(operands[0]));
  return locate_maxima(operands[0],
                       [&](const Term& image, const Literal& fill) { return adaptive_windows(image, counts, fill); });
}

Terms adaptive_avg_pool(const Terms& operands, const Attributes& attributes) {
  const Shape& counts = other_sizes(operands[0], attributes);
  const Shape sizes = spatial_sizes(operands[0]);
  require_elements(operands[0], sizes);
  const Term image = channels_last(real(operands[0]));
  const Term means = adaptive_sums(image, counts) / adaptive_divisors(image, sizes, counts);
  return {channels_first(cast(means, operands[0].dtype()))};
}

// The windows that cover an element are those that pooling the other way round would give it.
Terms adaptive_avg_pool_backward(const Terms& operands, const Attributes& attributes) {
  const Shape& sizes = other_sizes(operands[0], attributes);
  const Shape counts = spatial_sizes(operands[0]);
  const Term g = channels_last(real(operands[0]));
  const Term shares = g / adaptive_divisors(g, sizes, counts);
  const Term dx = element_count(counts) == 1 ? broadcast(shares, image_shape(g.size(0), sizes, g.size(-1)))
                                             : adaptive_sums(shares, sizes);
  return {channels_first(cast(dx, operands[0].dtype()))};
}

}  // namespace hagane::ir::expansion
