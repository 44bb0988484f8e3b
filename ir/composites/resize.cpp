// Interpolation along one axis. Places are computed in the precision and the order that PyTorch uses, since a place
// that rounds differently can pick another element.

#include <bit>

#include "ir/composites/expansions.h"

namespace hagane::ir::expansion {
namespace {

/// The slope of the cubic convolution kernel at its neighbours.
constexpr double kCubicSlope = -0.75;

class Resampler {
 public:
  Resampler(const Term& x, const Attributes& attributes)
      : x_(x),
        axis_(attributes[attr::kAxis]),
        size_(attributes[attr::kSize]),
        scale_(attributes[attr::kScale]),
        dtype_(x.dtype() == DType::Float64 ? DType::Float64 : DType::Float32) {
    require_axis(x.origin(), x.type(), axis_);
    if (old_size() == 0 || prove_le(size_, 0)) {
      fail(x.origin(), "cannot resize axis {} of {} to {}: both sizes must be positive", axis_, x.type(), size_);
    }
    if (!(scale_ >= 0) || scale_ == kInfinity) fail(x.origin(), "the scale cannot be {}", scale_);
  }

  const Expr& old_size() const { return x_.size(axis_); }

  /// Where in the old elements the start or the middle of each new one lies.
  Term places(bool centred) const {
    const Term step = scale_ > 0 ? constant(x_, {dtype_, 1 / scale_}, {}) : number(old_size()) / number(size_);
    return (centred ? positions() + 0.5 : positions()) * step;
  }

  /// The same, counted from the middle of the first old element.
  Term samples(bool align_corners) const {
    if (!align_corners) return places(true) - 0.5;
    return positions() * (number(old_size() - 1) / number(max(size_ - 1, 1)));
  }

  /// The element at or before each place, but at most the last.
  Term index(const Term& places) const {
    return cast(pointwise(Op::Minimum, floor(places), number(old_size() - 1)), DType::Int64);
  }

  /// The old elements, with those at the edges repeated beyond them.
  Term at(const Term& index) const {
    Shape shape = x_.shape();
    shape[axis_] = size_;
    const Term inside = maximum(pointwise(Op::Minimum, index, size_value(x_, old_size() - 1, DType::Int64)), 0);
    return x_.emit(Op::Gather, {x_, broadcast(inside, shape)}, {attr::kAxes({axis_}), attr::kWrap(false)});
  }

  /// Each element several times, if that is what the nearest ones are whatever the rounding. Its gradient is a sum.
  Term repeated() const {
    const std::optional<Expr> factor = divide_exactly(size_, old_size());
    if (!factor || !factor->is_constant() || !std::has_single_bit<uint64_t>(factor->constant())) return {};
    if (scale_ != 0 && scale_ != static_cast<double>(factor->constant())) return {};
    Shape shape = x_.shape();
    shape.insert(shape.begin() + axis_ + 1, 1);
    const Term single = reshape(x_, shape);
    shape[axis_ + 1] = *factor;
    Shape result = x_.shape();
    result[axis_] = size_;
    return reshape(broadcast(single, shape), result);
  }

  /// 1 where the size changes. Where it stays, so do the elements, whatever the scale.
  Term changes() const { return unequal(size_value(x_, size_ - old_size(), DType::Int64), 0); }

  Term positions() const {
    Shape shape(x_.rank(), 1);
    shape[axis_] = size_;
    return cast(iota(x_, shape, axis_), dtype_);
  }

 private:
  Term number(const Expr& size) const { return size_value(x_, size, dtype_); }

  Term x_;
  int64_t axis_;
  Expr size_;
  double scale_;
  DType dtype_;  // of places
};

Term fraction(const Term& places, const Term& index) {
  return pointwise(Op::Minimum, maximum(places - cast(index, places.dtype()), 0), 1);
}

/// The weights of elements that are up to one step away, and between one and two.
Term near_weight(const Term& t) { return ((kCubicSlope + 2) * t - (kCubicSlope + 3)) * t * t + 1; }
Term far_weight(const Term& t) {
  return ((kCubicSlope * t - 5 * kCubicSlope) * t + 8 * kCubicSlope) * t - 4 * kCubicSlope;
}

}  // namespace

Terms resize_nearest(const Terms& operands, const Attributes& attributes) {
  const Resampler old(operands[0], attributes);
  if (const Term repeated = old.repeated()) return {repeated};
  return {old.at(old.index(old.places(attributes[attr::kCentred])))};
}

Terms resize_linear(const Terms& operands, const Attributes& attributes) {
  const Resampler old(real(operands[0]), attributes);
  if (old.old_size() == attributes[attr::kSize]) return {operands[0]};
  const Term places = where(old.changes(), maximum(old.samples(attributes[attr::kAlignCorners]), 0), old.positions());
  const Term index = old.index(places);
  const Term t = fraction(places, index);
  return {cast(old.at(index) * (1 - t) + old.at(index + 1) * t, operands[0].dtype())};
}

Terms resize_cubic(const Terms& operands, const Attributes& attributes) {
  const Resampler old(real(operands[0]), attributes);
  const Term places = old.samples(attributes[attr::kAlignCorners]);
  const Term index = old.index(places);
  const Term t = fraction(places, index);
  const Term y = old.at(index - 1) * far_weight(t + 1) + old.at(index) * near_weight(t) +
                 old.at(index + 1) * near_weight(1 - t) + old.at(index + 2) * far_weight(2 - t);
  return {cast(y, operands[0].dtype())};
}

}  // namespace hagane::ir::expansion
