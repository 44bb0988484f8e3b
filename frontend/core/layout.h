#pragma once

#include <optional>

#include "ir/type.h"

namespace hagane::detail {

/// Where a tensor's elements lie in its storage. Strides and offset count elements of `dtype`, and are never negative.
/// The questions below add no guard: with symbolic sizes, "no" means "not in every call".
struct Layout {
  DType dtype = DType::Float32;
  ir::Shape sizes;
  ir::Shape strides;
  ir::Expr offset = 0;

  int rank() const { return static_cast<int>(sizes.size()); }
  bool operator==(const Layout&) const = default;
};

/// Refuses negative sizes, too many dimensions and too many elements.
void check_shape(const ir::Shape& shape);

inline ir::Axes identity_order(int rank) { return ir::axis_range(0, rank); }
ir::Shape permuted(const ir::Shape& shape, const ir::Axes& order);

/// A layout without gaps whose dimensions lie in `order`, outermost first.
Layout dense_layout(DType dtype, const ir::Shape& sizes, const ir::Axes& order);
Layout contiguous_layout(DType dtype, const ir::Shape& sizes);

bool is_empty(const Layout& layout);
bool is_row_major(const Layout& layout);
/// The order of the dimensions in memory, if the elements lie without gaps or repeats.
std::optional<ir::Axes> dense_order(const Layout& layout);
/// The order of the dimensions by falling stride, which a copy keeps.
ir::Axes memory_order(const Layout& layout);

/// The layout with each dimension of stride 0, which `expand` makes, cut down to one element.
Layout without_repeats(Layout layout);

/// From the first element to just past the last, unless it is empty.
ir::Expr span_of(const Layout& layout);

}  // namespace hagane::detail
