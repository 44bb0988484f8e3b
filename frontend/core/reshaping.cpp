// Views that keep every element and their row-major order.

#include "frontend/compile/trace.h"
#include "frontend/core/addressing.h"
#include "frontend/core/context.h"

namespace hagane {
namespace detail {
namespace {

using ir::Expr;
using ir::Shape;

/// The sizes with a -1 worked out.
Shape resolve_shape(const Tensor& tensor, const Sizes& sizes, const Expr& count) {
  Shape shape(sizes.size());
  std::ranges::transform(sizes, shape.begin(), to_expr);
  const Shape given = shape;
  const auto unknown = std::ranges::find_if(shape, [](const Expr& size) { return size_hint(size) == -1; });
  if (unknown != shape.end() && same_size(*unknown, -1)) *unknown = 1;
  if (std::ranges::any_of(shape, [](const Expr& size) { return size_hint(size) < 0; })) {
    fail("the shape {} may have one -1 and no other negative size", describe(given));
  }
  check_shape(shape);
  if (unknown != shape.end()) {
    const Expr others = ir::element_count(shape);
    const std::optional<Expr> exact = ir::divide_exactly(count, others);
    if (!exact && same_size(others, 0)) fail("the -1 in the shape {} could be any size", describe(given));
    *unknown = exact ? *exact : ir::floor_div(count, others);
  }
  if (!same_size(ir::element_count(shape), count)) {
    fail("the shape {} does not suit {}", describe(given), describe(tensor));
  }
  return shape;
}

/// Strides that give the layout's elements the new shape: each run of dimensions that is contiguous in itself has to
/// become a run of new dimensions.
template <class Equal>
std::optional<Shape> view_strides(const Layout& layout, const Shape& shape, const Equal& equal) {
  if (is_row_major(layout) || equal(ir::element_count(shape), 0)) return contiguous_layout(layout.dtype, shape).strides;
  struct Run {
    Expr count;
    Expr stride;
  };
  std::vector<Run> runs;  // innermost first
  for (int axis = layout.rank() - 1; axis >= 0; --axis) {
    if (equal(layout.sizes[axis], 1)) continue;
    if (!runs.empty() && equal(layout.strides[axis], runs.back().count * runs.back().stride)) {
      runs.back().count *= layout.sizes[axis];
    } else {
      runs.push_back({layout.sizes[axis], layout.strides[axis]});
    }
  }
  Shape strides(shape.size(), 1);
  auto axis = std::ssize(shape) - 1;
  for (const Run& run : runs) {
    Expr taken = 1;
    for (; axis >= 0 && (!equal(taken, run.count) || equal(shape[axis], 1)); --axis) {
      strides[axis] = taken * run.stride;
      taken *= shape[axis];
    }
    if (!equal(taken, run.count)) return std::nullopt;
  }
  return strides;
}

Tensor reshaped_view(const TensorImpl& tensor, const Shape& shape, Shape strides) {
  return make_view(tensor, {tensor.layout->dtype, shape, std::move(strides), tensor.layout->offset},
                   {{{ir::Op::Reshape, {ir::attr::kShape(shape)}}}});
}

/// A view where that is possible in every call, and otherwise a copy, which needs no guard.
Tensor view_or_copy(const Tensor& tensor, const Shape& shape) {
  const TensorImpl& self = impl_of(tensor);
  if (auto strides = view_strides(*self.layout, shape, proves_equal)) return reshaped_view(self, shape, *strides);
  return make_tensor(reshape(read(self), shape));
}

Tensor view_only(const Tensor& tensor, const Shape& shape) {
  const TensorImpl& self = impl_of(tensor);
  std::optional<Shape> strides = view_strides(*self.layout, shape, proves_equal);
  if (!strides) strides = view_strides(*self.layout, shape, same_size);
  if (!strides) {
    fail("{} with strides {} cannot be viewed as {}; use reshape", describe(tensor), describe(self.layout->strides),
         describe(shape));
  }
  return reshaped_view(self, shape, *strides);
}

template <class Predicate>
Tensor without_dims(const TensorImpl& tensor, const Predicate& may_drop) {
  Shape shape;
  Shape strides;
  for (int axis = 0; axis < tensor.layout->rank(); ++axis) {
    if (may_drop(axis) && same_size(tensor.layout->sizes[axis], 1)) continue;
    shape.push_back(tensor.layout->sizes[axis]);
    strides.push_back(tensor.layout->strides[axis]);
  }
  return reshaped_view(tensor, shape, strides);
}

/// The layout of the same bytes in elements of another size, which changes the last dimension.
Layout with_element_size(const Tensor& tensor, DType dtype) {
  Layout layout = *impl_of(tensor).layout;
  const int from = element_size(layout.dtype);
  const int to = element_size(dtype);
  if (layout.rank() == 0 || !same_size(layout.strides.back(), 1)) {
    fail("to be viewed as {}, {} needs a last dimension of stride 1", dtype, describe(tensor));
  }
  const auto rescale = [&](Expr& count) {
    if (!same_size(ir::mod(count * from, to), 0)) {
      fail("the last size, the strides and the offset of {} do not make whole elements of {}", describe(tensor), dtype);
    }
    count = ir::floor_div(count * from, to);
  };
  rescale(layout.sizes.back());
  rescale(layout.offset);
  std::for_each(layout.strides.begin(), layout.strides.end() - 1, rescale);
  return layout;
}

}  // namespace
}  // namespace detail

using namespace detail;

Tensor Tensor::view(const Sizes& sizes, Location where) const {
  const OpScope scope("view", where);
  return view_only(*this, resolve_shape(*this, sizes, ir::element_count(shape_of(*this))));
}

Tensor Tensor::view(std::initializer_list<Size> sizes, Location where) const { return view(Sizes(sizes), where); }

Tensor Tensor::view(DType dtype, Location where) const {
  const OpScope scope("view", where);
  const TensorImpl& self = impl_of(*this);
  Layout layout = *self.layout;
  if (dtype == layout.dtype) return make_view(self, layout, std::vector<ViewStep>());
  if (element_size(dtype) != element_size(layout.dtype)) {
    if (Trace* trace = context().trace) trace->use_whole_storage(*self.storage);
    layout = with_element_size(*this, dtype);
  }
  layout.dtype = dtype;
  return make_alias(self, layout);
}

Tensor Tensor::reshape(const Sizes& sizes, Location where) const {
  const OpScope scope("reshape", where);
  return view_or_copy(*this, resolve_shape(*this, sizes, ir::element_count(shape_of(*this))));
}

Tensor Tensor::flatten(int64_t start_dim, int64_t end_dim, Location where) const {
  const OpScope scope("flatten", where);
  ir::Shape shape = shape_of(*this);
  const int64_t first = wrap_dim(start_dim, dim());
  const int64_t last = wrap_dim(end_dim, dim());
  if (first > last) fail("the first dimension, {}, comes after the last, {}", start_dim, end_dim);
  if (shape.empty()) return view_or_copy(*this, {1});
  if (first == last) return *this;
  shape[first] = ir::element_count({shape.begin() + first, shape.begin() + last + 1});
  shape.erase(shape.begin() + first + 1, shape.begin() + last + 1);
  return view_or_copy(*this, shape);
}

Tensor Tensor::unflatten(int64_t dim, const Sizes& sizes, Location where) const {
  const OpScope scope("unflatten", where);
  if (sizes.empty()) fail("needs at least one size");
  const ir::Shape parts = resolve_shape(*this, sizes, to_expr(size(dim)));
  const int64_t axis = wrap_dim(dim, this->dim());
  const TensorImpl& self = impl_of(*this);
  ir::Shape part_strides = contiguous_layout(dtype(), parts).strides;
  for (ir::Expr& stride : part_strides) stride *= self.layout->strides[axis];
  const auto splice = [&](ir::Shape list, const ir::Shape& items) {
    list.insert(list.erase(list.begin() + axis), items.begin(), items.end());
    return list;
  };
  return reshaped_view(self, splice(self.layout->sizes, parts), splice(self.layout->strides, part_strides));
}

Tensor Tensor::squeeze(Location where) const {
  const OpScope scope("squeeze", where);
  return without_dims(impl_of(*this), [](int) { return true; });
}

Tensor Tensor::squeeze(int64_t dim, Location where) const {
  const OpScope scope("squeeze", where);
  const int64_t chosen = wrap_dim(dim, this->dim());
  return without_dims(impl_of(*this), [&](int axis) { return axis == chosen; });
}

Tensor Tensor::unsqueeze(int64_t dim, Location where) const {
  const OpScope scope("unsqueeze", where);
  const TensorImpl& self = impl_of(*this);
  Layout layout = *self.layout;
  const int64_t axis = wrap_dim(dim, layout.rank() + 1);
  const ir::Expr stride = axis < layout.rank() ? layout.sizes[axis] * layout.strides[axis] : 1;
  layout.sizes.insert(layout.sizes.begin() + axis, 1);
  layout.strides.insert(layout.strides.begin() + axis, stride);
  return reshaped_view(self, layout.sizes, layout.strides);
}

}  // namespace hagane
