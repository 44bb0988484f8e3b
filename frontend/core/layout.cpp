#include "frontend/core/layout.h"

#include <ranges>

#include "frontend/core/symbols.h"
#include "frontend/dispatch.h"

namespace hagane::detail {

using ir::Expr;

void check_shape(const ir::Shape& shape) {
  constexpr int64_t kMaxElements = int64_t{1} << 56;
  if (std::ssize(shape) > ir::kMaxRank) fail("a tensor has at most {} dimensions, not {}", ir::kMaxRank, shape.size());
  int64_t count = 1;
  for (const Expr& size : shape) {
    if (!size_le(0, size)) fail("the shape {} has a negative size", describe(shape));
    if (__builtin_mul_overflow(count, std::max<int64_t>(size_hint(size), 1), &count) || count > kMaxElements) {
      fail("the shape {} has too many elements", describe(shape));
    }
  }
}

ir::Shape permuted(const ir::Shape& shape, const ir::Axes& order) {
  ir::Shape result;
  result.reserve(order.size());
  for (const int64_t axis : order) result.push_back(shape[axis]);
  return result;
}

Layout dense_layout(DType dtype, const ir::Shape& sizes, const ir::Axes& order) {
  Layout layout = {dtype, sizes, ir::Shape(sizes.size())};
  Expr stride = 1;
  for (const int64_t axis : order | std::views::reverse) {
    layout.strides[axis] = stride;
    if (sizes[axis] != 0) stride *= sizes[axis];
  }
  return layout;
}

Layout contiguous_layout(DType dtype, const ir::Shape& sizes) {
  return dense_layout(dtype, sizes, identity_order(static_cast<int>(sizes.size())));
}

bool is_empty(const Layout& layout) {
  return std::ranges::any_of(layout.sizes, [](const Expr& size) { return proves_equal(size, 0); });
}

bool is_row_major(const Layout& layout) {
  Expr stride = 1;
  for (int axis = layout.rank() - 1; axis >= 0; --axis) {
    if (proves_equal(layout.sizes[axis], 1)) continue;
    if (!proves_equal(layout.strides[axis], stride)) return is_empty(layout);
    stride *= layout.sizes[axis];
  }
  return true;
}

std::optional<ir::Axes> dense_order(const Layout& layout) {
  ir::Axes order = identity_order(layout.rank());
  if (is_row_major(layout)) return order;
  Expr stride = 1;
  for (auto innermost = order.rbegin(); innermost != order.rend(); ++innermost) {
    if (proves_equal(layout.sizes[*innermost], 1)) continue;
    const auto next = std::find_if(innermost, order.rend(), [&](int64_t axis) {
      return !proves_equal(layout.sizes[axis], 1) && proves_equal(layout.strides[axis], stride);
    });
    if (next == order.rend()) return std::nullopt;
    std::iter_swap(innermost, next);
    stride *= layout.sizes[*innermost];
  }
  return order;
}

ir::Axes memory_order(const Layout& layout) {
  if (auto order = dense_order(without_repeats(layout))) return std::move(*order);
  ir::Axes order = identity_order(layout.rank());
  const auto says_something = [&](int64_t axis) {
    return !proves_equal(layout.sizes[axis], 1) && layout.strides[axis] != 0;
  };
  ir::Axes sorted;
  std::ranges::copy_if(order, std::back_inserter(sorted), says_something);
  std::ranges::sort(sorted, {}, [&](int64_t axis) { return std::pair(-size_hint(layout.strides[axis]), axis); });
  auto next = sorted.begin();
  for (int64_t& axis : order) {
    if (says_something(axis)) axis = *next++;
  }
  return order;
}

Layout without_repeats(Layout layout) {
  if (is_empty(layout)) return layout;
  for (int axis = 0; axis < layout.rank(); ++axis) {
    if (layout.strides[axis] == 0) layout.sizes[axis] = 1;
  }
  return layout;
}

Expr span_of(const Layout& layout) {
  Expr span = 1;
  for (int axis = 0; axis < layout.rank(); ++axis) span += (layout.sizes[axis] - 1) * layout.strides[axis];
  return span;
}

}  // namespace hagane::detail
