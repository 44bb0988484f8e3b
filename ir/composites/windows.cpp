#include "ir/composites/windows.h"

#include <numeric>

namespace hagane::ir::expansion {
namespace {

/// Keeps products of two window settings within 64 bits.
constexpr int64_t kLargestSetting = int64_t{1} << 30;
/// Only a stride and a dilation that are both long and have no common factor make many.
constexpr size_t kMostParts = 4096;

template <class T>
bool has(const Attributes& attributes, AttributeKey<T> key) {
  return std::ranges::count(attributes.items(), key.name, &Attribute::name) > 0;
}

void require_setting(const Origin& origin, std::string_view name, const Axes& values, size_t count, int64_t least) {
  if (values.size() != count) fail(origin, "the {} {} must have {} numbers", name, to_string(values), count);
  for (const int64_t value : values) {
    if (value < least || value > kLargestSetting) {
      fail(origin, "the {} {} must lie between {} and {}", name, to_string(values), least, kLargestSetting);
    }
  }
}

/// How far the last window reaches past `size`. Where that varies, a constant bound keeps the strides simple.
Expr border_after(const Slide& slide, const Expr& size) {
  Expr overhang = slide.start + (slide.count - 1) * slide.stride + slide.span() - size;
  if (overhang.is_constant()) return overhang;
  for (const int64_t bound : {int64_t{0}, int64_t{1}, -slide.start, slide.span()}) {
    if (prove_le(overhang, bound)) return bound;
  }
  return overhang;
}

/// Taps a period apart reach the same elements, from windows `skip` apart.
std::vector<Phases> phases_of(const Slide& slide, const Expr& size, const Origin& origin) {
  const int64_t common = std::gcd(slide.stride, slide.dilation);
  const int64_t period = slide.stride / common;
  const int64_t skip = slide.dilation / common;
  const int64_t used = std::min(period, slide.taps);
  const int64_t longer = slide.taps % period;  // so many phases have one tap more than the rest

  std::vector<Phases> kinds;
  for (int64_t phase = 0; phase < used; phase += kinds.back().count) {
    if (kinds.size() == kMostParts) fail(origin, "the stride and the dilation interleave in too many ways");
    const int64_t count = slide.dilation > 1 ? 1 : (phase < longer ? longer : used) - phase;
    const int64_t taps = (slide.taps - phase + period - 1) / period;
    const int64_t offset = slide.start + phase * slide.dilation;
    const int64_t first_step = ceil_div(-offset - (count - 1), slide.stride).constant();
    const Expr steps = floor_div(size - 1 - offset, slide.stride) + 1 - first_step;
    kinds.push_back(
        {.sources = {.count = steps, .taps = taps, .start = first_step - (taps - 1) * skip, .dilation = skip},
         .count = count,
         .first = offset + first_step * slide.stride,
         .last_tap = phase + (taps - 1) * period,
         .period = period});
  }
  std::erase_if(kinds, [](const Phases& kind) { return kind.sources.count == 0; });
  return kinds;
}

}  // namespace

Shape spatial_sizes(const Term& x) {
  if (x.rank() < 3 || x.rank() > 5) {
    fail(x.origin(), "needs a batch, channels and one to three more axes, not {}", x.type());
  }
  return {x.shape().begin() + 2, x.shape().end()};
}

Sliding slide_like(const Shape& counts, const Axes& window, const Attributes& attributes, const Origin& origin) {
  const Axes& stride = attributes[attr::kStride];
  const Axes& padding = attributes[attr::kPadding];
  const Axes dilation = has(attributes, attr::kDilation) ? attributes[attr::kDilation] : Axes(counts.size(), 1);
  require_setting(origin, "window", window, counts.size(), 1);
  require_setting(origin, "stride", stride, counts.size(), 1);
  require_setting(origin, "padding", padding, counts.size(), 0);
  require_setting(origin, "dilation", dilation, counts.size(), 1);
  Sliding sliding;
  for (size_t axis = 0; axis < counts.size(); ++axis) {
    sliding.push_back({counts[axis], window[axis], -padding[axis], stride[axis], dilation[axis]});
  }
  return sliding;
}

Sliding slide_over(const Shape& sizes, const Axes& window, const Attributes& attributes, const Origin& origin) {
  const bool ceil_mode = has(attributes, attr::kCeilMode) && attributes[attr::kCeilMode];
  Sliding sliding = slide_like(sizes, window, attributes, origin);
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    Slide& slide = sliding[axis];
    const int64_t padding = -slide.start;
    const int64_t slack = 2 * padding - slide.span();
    // A window that hangs over the end must still start before the padding there.
    slide.count = ceil_mode ? ceil_div(sizes[axis] + std::min(slack + slide.stride, padding), slide.stride)
                            : floor_div(sizes[axis] + slack, slide.stride) + 1;
    if (prove_le(slide.count, 0)) {
      fail(origin, "a window that spans {} does not fit in {} with padding {}", slide.span(), to_string(sizes),
           to_string(attributes[attr::kPadding]));
    }
  }
  return sliding;
}

Shape image_shape(const Expr& n, const Shape& counts, const Expr& channels) {
  return joined(Shape{n}, counts, Shape{channels});
}

Shape counts_of(const Sliding& sliding) {
  Shape counts;
  for (const Slide& slide : sliding) counts.push_back(slide.count);
  return counts;
}

Shape taps_of(const Sliding& sliding) {
  Shape taps;
  for (const Slide& slide : sliding) taps.emplace_back(slide.taps);
  return taps;
}

Term channels_last(const Term& x) { return permute(x, joined(Axes{0}, axis_range(2, x.rank()), Axes{1})); }

Term channels_first(const Term& image) {
  return permute(image, joined(Axes{0, image.rank() - 1}, axis_range(1, image.rank() - 1)));
}

BorderedImage::BorderedImage(const Term& image, const std::vector<Sliding>& readers, const Literal& fill)
    : elements_(image), before_(image.rank() - 2) {
  Shape shape = image.shape();
  for (size_t axis = 0; axis < before_.size(); ++axis) {
    Expr after = 0;
    for (const Sliding& reader : readers) {
      before_[axis] = std::max(before_[axis], -reader[axis].start);
      after = max(after, border_after(reader[axis], shape[axis + 1]));
    }
    shape[axis + 1] += before_[axis] + after;
  }
  if (shape == image.shape()) return;
  const Shape strides = row_major_strides(shape);
  Expr offset = 0;
  for (size_t axis = 0; axis < before_.size(); ++axis) offset += before_[axis] * strides[axis + 1];
  elements_ = overwrite(constant(image, fill, shape), image, offset, strides);
}

Term BorderedImage::windows(const Sliding& sliding) const {
  const Shape dense = row_major_strides(elements_.shape());
  Expr offset = 0;
  Shape strides;
  Shape dilations;
  for (size_t axis = 0; axis < sliding.size(); ++axis) {
    offset += (before_[axis] + sliding[axis].start) * dense[axis + 1];
    strides.push_back(sliding[axis].stride * dense[axis + 1]);
    dilations.push_back(sliding[axis].dilation * dense[axis + 1]);
  }
  return strided(elements_, offset,
                 image_shape(elements_.size(0), joined(counts_of(sliding), taps_of(sliding)), elements_.size(-1)),
                 image_shape(dense[0], joined(strides, dilations), 1));
}

Term windows(const Term& image, const Sliding& sliding, const Literal& fill) {
  return BorderedImage(image, {sliding}, fill).windows(sliding);
}

Overlaps::Overlaps(Sliding sliding, Shape sizes, const Origin& origin)
    : sliding_(std::move(sliding)), sizes_(std::move(sizes)), parts_(1) {
  for (size_t axis = 0; axis < sizes_.size(); ++axis) {
    std::vector<Part> longer;
    for (const Phases& kind : phases_of(sliding_[axis], sizes_[axis], origin)) {
      for (const Part& part : parts_) longer.push_back(joined(part, Part{kind}));
      if (longer.size() > kMostParts) fail(origin, "the stride and the dilation interleave in too many ways");
    }
    parts_ = std::move(longer);
  }
}

Sliding Overlaps::sources(const Part& part) {
  Sliding sliding;
  for (const Phases& phases : part) sliding.push_back(phases.sources);
  return sliding;
}

Shape Overlaps::phase_counts(const Part& part) {
  Shape counts;
  for (const Phases& phases : part) counts.emplace_back(phases.count);
  return counts;
}

BorderedImage Overlaps::border(const Term& per_window) const {
  std::vector<Sliding> readers;
  readers.reserve(parts_.size());
  for (const Part& part : parts_) readers.push_back(sources(part));
  return {per_window, readers, {per_window.dtype(), 0}};
}

Term Overlaps::assemble(const Term& per_window, const Expr& channels,
                        const std::function<Term(const Part&)>& compute) const {
  // The phases of the first and the last step may lie beyond the edges, in margins that are cut off at the end.
  Axes before(sizes_.size());
  Axes after(sizes_.size());
  for (const Part& part : parts_) {
    for (size_t axis = 0; axis < sizes_.size(); ++axis) {
      const Phases& phases = part[axis];
      const Expr overhang =
          phases.first + (phases.sources.count - 1) * sliding_[axis].stride + phases.count - sizes_[axis];
      before[axis] = std::max(before[axis], -phases.first);
      after[axis] = std::max(after[axis], overhang.is_constant() ? overhang.constant() : phases.count - 1);
    }
  }
  Shape shape = image_shape(per_window.size(0), sizes_, channels);
  for (size_t axis = 0; axis < sizes_.size(); ++axis) shape[axis + 1] += before[axis] + after[axis];
  const Shape dense = row_major_strides(shape);

  Term image = constant(per_window, {per_window.dtype(), 0}, shape);
  for (const Part& part : parts_) {
    Expr offset = 0;
    Shape steps;
    for (size_t axis = 0; axis < sizes_.size(); ++axis) {
      offset += (before[axis] + part[axis].first) * dense[axis + 1];
      steps.push_back(sliding_[axis].stride * dense[axis + 1]);
    }
    const Shape phases(dense.begin() + 1, dense.end() - 1);
    image = overwrite(image, compute(part), offset, image_shape(dense[0], joined(steps, phases), 1));
  }
  for (int axis = 0; axis < std::ssize(sizes_); ++axis) image = slice(image, axis + 1, before[axis], sizes_[axis]);
  return image;
}

}  // namespace hagane::ir::expansion
