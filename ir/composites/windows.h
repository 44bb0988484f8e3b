// What convolution and pooling share: windows that slide over an image, as views, and the way back from windows to
// the elements that they cover.
//
// An image is [n, sizes..., channels]. With the channels last, each tap of each window is a run of contiguous
// elements, whatever the strides.
#pragma once

#include <functional>

#include "ir/term.h"

namespace hagane::ir::expansion {

/// Windows along one axis. Tap t of window i is element start + i * stride + t * dilation.
struct Slide {
  Expr count;
  int64_t taps = 1;
  int64_t start = 0;
  int64_t stride = 1;
  int64_t dilation = 1;

  int64_t span() const { return (taps - 1) * dilation + 1; }
};

/// One for each spatial axis.
using Sliding = std::vector<Slide>;

/// The sizes of [n, c, sizes...], which must have one to three.
Shape spatial_sizes(const Term& x);

/// `counts` windows, placed by the `stride`, `padding` and, if it has one, `dilation` of a node. Checks them all.
Sliding slide_like(const Shape& counts, const Axes& window, const Attributes& attributes, const Origin& origin);
/// Likewise as many as fit in `sizes`, by the node's `ceil_mode` if it has one.
Sliding slide_over(const Shape& sizes, const Axes& window, const Attributes& attributes, const Origin& origin);

/// [n, counts..., channels]
Shape image_shape(const Expr& n, const Shape& counts, const Expr& channels);
Shape counts_of(const Sliding& sliding);
Shape taps_of(const Sliding& sliding);

Term channels_last(const Term& x);
Term channels_first(const Term& image);

/// An image with a border of `fill` that is wide enough for all the windows it is made for.
class BorderedImage {
 public:
  BorderedImage(const Term& image, const std::vector<Sliding>& readers, const Literal& fill);

  /// [n, counts..., taps..., channels]
  Term windows(const Sliding& sliding) const;

 private:
  Term elements_;
  Axes before_;
};

/// For one reader.
Term windows(const Term& image, const Sliding& sliding, const Literal& fill);

/// Along one axis, the elements that lie under the same number of windows. Phase p of step i is element
/// first + i * stride + p of the image. It is covered by the windows that `sources` names at i, with their taps
/// last_tap + p, last_tap + p - period, and so on down.
struct Phases {
  Slide sources;
  int64_t count = 1;
  int64_t first = 0;
  int64_t last_tap = 0;
  int64_t period = 1;
};

/// The transpose of taking windows, as a gather. It cuts the image into at most two kinds of Phases along each
/// undilated axis, so that no zeros have to be put between the windows' values and then multiplied.
class Overlaps {
 public:
  using Part = std::vector<Phases>;  // one for each axis

  Overlaps(Sliding sliding, Shape sizes, const Origin& origin);

  /// Prepares an image with one element for each window, to be read at any part's `sources`.
  BorderedImage border(const Term& per_window) const;
  static Sliding sources(const Part& part);
  static Shape phase_counts(const Part& part);

  /// The image whose parts `compute` gives as [n, steps..., phases..., channels], with zeros under no window. It has
  /// the dtype and the batch of `per_window`.
  Term assemble(const Term& per_window, const Expr& channels, const std::function<Term(const Part&)>& compute) const;

 private:
  Sliding sliding_;
  Shape sizes_;
  std::vector<Part> parts_;
};

/// The lists, one after the other.
template <class List, class... Lists>
List joined(List list, const Lists&... more) {
  (list.insert(list.end(), more.begin(), more.end()), ...);
  return list;
}

}  // namespace hagane::ir::expansion
