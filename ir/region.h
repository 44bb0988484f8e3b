// Reasoning about which elements of a value a strided view reads or an overwrite writes.
#pragma once

#include <optional>

#include "ir/term.h"

namespace hagane::ir {

/// The places offset + i . strides, for each index i within `shape`, among a value's elements in row-major order.
struct Region {
  Expr offset;
  Shape shape;
  Shape strides;

  static Region whole(const Shape& shape) { return {0, shape, row_major_strides(shape)}; }
  /// What a `strided` node reads or an `overwrite` writes.
  static Region of(const Term& node);

  /// The part of this region that a `slice` node with these attributes takes.
  Region sliced(const Attributes& slice) const;
  /// The same places in the same order, without the axes of size 1.
  Region squeezed() const;

  bool operator==(const Region&) const = default;
};

/// True only if no two indices reach the same place. False means "cannot tell".
bool is_one_to_one(const Region& region);

/// A region as a block of the value once that is reshaped to `frame`.
struct Block {
  Shape frame;
  Shape starts;
  Shape sizes;
  Axes order;  // permuting the block by this puts its elements in the region's order

  /// The block of `x`, with the shape of the region that it was found for.
  Term read(const Term& x, const Shape& shape) const;
  /// The inverse of that: the region's elements, with shape `sizes`.
  Term arrange(const Term& elements) const;
  /// Regions that together are the rest of the frame. Opposite margins of one width are one region.
  std::vector<Region> margins() const;
};

/// The block that a one-to-one region of a value with `count` elements is, if that can be proved.
std::optional<Block> as_block(const Region& region, const Expr& count);

/// Elements with the places that they are to take.
struct Patch {
  Term term;
  Region region;
};

/// The parts as one value of `shape`, if they lie side by side and cover it, and else null.
Term join(std::span<const Patch> parts, const Shape& shape);

}  // namespace hagane::ir
