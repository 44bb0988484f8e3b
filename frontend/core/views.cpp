// Views that reorder, repeat or pick elements.

#include "frontend/compile/trace.h"
#include "frontend/core/context.h"

namespace hagane {
namespace detail {
namespace {

using ir::Expr;
using ir::Op;
namespace attr = ir::attr;

/// Like `wrap_dim`, for ops that a tensor of no dimensions does not take.
int64_t existing_axis(const Tensor& tensor, int64_t dim) {
  if (tensor.dim() == 0) fail("needs a tensor with dimensions, not {}", describe(tensor));
  return wrap_dim(dim, tensor.dim());
}

/// The bounds are already checked.
Tensor slice_view(const Tensor& tensor, int64_t axis, const Expr& start, const Expr& size, int64_t step = 1) {
  const TensorImpl& self = impl_of(tensor);
  Layout layout = *self.layout;
  layout.offset += start * layout.strides[axis];
  layout.sizes[axis] = size;
  layout.strides[axis] *= step;
  const ir::Attributes attributes = {attr::kAxis(axis), attr::kSize(size), attr::kStart(start), attr::kStep(step)};
  return make_view(self, std::move(layout), {{{Op::Slice, attributes}}});
}

Expr from_either_end(const Expr& index, const Expr& size) { return size_le(0, index) ? index : index + size; }

/// Clamping with min and max serves every size without a guard.
Expr clamped(const Expr& index, const Expr& size) {
  return size_le(0, index) ? ir::min(index, size) : ir::max(index + size, 0);
}

/// Pieces of `piece` elements, the last one shorter.
std::vector<Tensor> split_evenly(const Tensor& tensor, int64_t axis, const Expr& piece, int64_t count) {
  const Expr size = shape_of(tensor)[axis];
  std::vector<Tensor> parts;
  parts.reserve(count);
  for (int64_t i = 0; i < count; ++i) {
    parts.push_back(slice_view(tensor, axis, piece * i, i + 1 < count ? piece : size - piece * i));
  }
  return parts;
}

int64_t count_pieces(const Expr& size, const Expr& piece) {
  return to_size(ir::floor_div(ir::max(size, 1) - 1, piece) + 1);
}

/// A trace sends gradients to an input's own elements, and not to the others of its base.
void break_if_view_of_outside_history(const Base& base) {
  Trace* trace = context().trace;
  if (trace == nullptr || base.input < 0 || !base.edge || !context().grad_enabled) return;
  trace->guard_history(base);
  if (trace->inputs[base.input].real->is_view) break_graph("it may reach past a view that requires grad");
}

}  // namespace
}  // namespace detail

using namespace detail;

Tensor Tensor::permute(const std::vector<int64_t>& dims, Location where) const {
  const OpScope scope("permute", where);
  const TensorImpl& self = impl_of(*this);
  ir::Axes order = dims;
  for (int64_t& axis : order) axis = wrap_dim(axis, dim());
  if (!std::ranges::is_permutation(order, identity_order(self.layout->rank()))) {
    fail("{} is not an order of the dimensions of {}", describe(ir::Shape(dims.begin(), dims.end())), describe(*this));
  }
  const Layout& old = *self.layout;
  return make_view(self, {old.dtype, permuted(old.sizes, order), permuted(old.strides, order), old.offset},
                   {{{ir::Op::Permute, {ir::attr::kAxes(order)}}}});
}

Tensor Tensor::transpose(int64_t dim0, int64_t dim1, Location where) const {
  const OpScope scope("transpose", where);
  const int64_t first = wrap_dim(dim0, dim());
  const int64_t second = wrap_dim(dim1, dim());
  ir::Axes order = identity_order(static_cast<int>(dim()));
  if (first != second) std::swap(order[first], order[second]);
  return permute(order);
}

Tensor Tensor::t(Location where) const {
  const OpScope scope("t", where);
  if (dim() > 2) fail("needs at most 2 dimensions, not {}", describe(*this));
  return transpose(0, -1);
}

Tensor Tensor::mT(Location where) const {
  const OpScope scope("mT", where);
  if (dim() < 2) fail("needs at least 2 dimensions, not {}", describe(*this));
  return transpose(-2, -1);
}

Tensor Tensor::expand(const Sizes& sizes, Location where) const {
  const OpScope scope("expand", where);
  const TensorImpl& self = impl_of(*this);
  ir::Shape shape(sizes.size());
  std::ranges::transform(sizes, shape.begin(), to_expr);
  const auto refuse = [&] { fail("cannot broadcast {} to the shape {}", describe(*this), describe(shape)); };
  const int64_t added = std::ssize(shape) - dim();
  if (added < 0) refuse();

  Layout layout = *self.layout;
  layout.sizes.insert(layout.sizes.begin(), added, 1);
  layout.strides.insert(layout.strides.begin(), added, 0);
  const ir::Shape aligned = layout.sizes;
  for (int axis = 0; axis < layout.rank(); ++axis) {
    const ir::Expr& old = aligned[axis];
    if (axis >= added && same_size(shape[axis], -1)) continue;
    if (proves_equal(old, shape[axis])) continue;
    if (!proves_equal(old, 1) && size_hint(old) == size_hint(shape[axis]) && same_size(old, shape[axis])) continue;
    if (!same_size(old, 1)) refuse();
    layout.sizes[axis] = shape[axis];
    layout.strides[axis] = 0;
  }
  return make_view(
      self, layout,
      {{{ir::Op::Reshape, {ir::attr::kShape(aligned)}}, {ir::Op::Broadcast, {ir::attr::kShape(layout.sizes)}}}});
}

Tensor Tensor::slice(int64_t dim, const std::optional<Size>& start, const std::optional<Size>& end, int64_t step,
                     Location where) const {
  const OpScope scope("slice", where);
  const int64_t axis = existing_axis(*this, dim);
  if (step <= 0) fail("the step must be positive, not {}", step);
  const ir::Expr size = shape_of(*this)[axis];
  const ir::Expr first = start ? clamped(to_expr(*start), size) : 0;
  const ir::Expr length = ir::max((end ? clamped(to_expr(*end), size) : size) - first, 0);
  if (size.is_constant()) step = std::min(step, size.constant() + 1);  // any longer step could overflow, to no effect
  return slice_view(*this, axis, first, ir::ceil_div(length, step), step);
}

Tensor Tensor::narrow(int64_t dim, const Size& start, const Size& length, Location where) const {
  const OpScope scope("narrow", where);
  const int64_t axis = existing_axis(*this, dim);
  const ir::Expr size = shape_of(*this)[axis];
  const ir::Expr first = from_either_end(to_expr(start), size);
  const ir::Expr count = to_expr(length);
  if (!size_le(0, first) || !size_le(0, count) || !size_le(count, size - first)) {
    fail("{} elements from {} on are out of range for dimension {} of {}", size_hint(count), Access::hint(start), dim,
         describe(*this));
  }
  return slice_view(*this, axis, first, count);
}

Tensor Tensor::select(int64_t dim, const Size& index, Location where) const {
  const OpScope scope("select", where);
  const int64_t axis = existing_axis(*this, dim);
  const ir::Expr size = shape_of(*this)[axis];
  const ir::Expr position = from_either_end(to_expr(index), size);
  if (!size_le(0, position) || size_le(size, position)) {
    fail("index {} is out of range for dimension {} of {}", Access::hint(index), dim, describe(*this));
  }
  return slice_view(*this, axis, position, 1).squeeze(axis);
}

Tensor Tensor::operator[](const Subscript& subscript) const { return select(0, subscript.index, subscript.where); }

std::vector<Tensor> Tensor::split(const Size& size, int64_t dim, Location where) const {
  const OpScope scope("split", where);
  const int64_t axis = existing_axis(*this, dim);
  const ir::Expr total = shape_of(*this)[axis];
  const ir::Expr piece = to_expr(size);
  if (size_le(1, piece)) return split_evenly(*this, axis, piece, count_pieces(total, piece));
  if (!same_size(piece, 0) || !same_size(total, 0))
    fail("cannot split {} into pieces of {}", describe(*this), size_hint(piece));
  return split_evenly(*this, axis, 0, 1);
}

std::vector<Tensor> Tensor::split_with_sizes(const Sizes& sizes, int64_t dim, Location where) const {
  const OpScope scope("split_with_sizes", where);
  const int64_t axis = existing_axis(*this, dim);
  std::vector<Tensor> parts;
  Size start = 0;
  for (const Size& length : sizes) {
    parts.push_back(narrow(axis, start, length));
    start += length;
  }
  if (start != size(axis)) {
    fail("the sizes add up to {}, which is not the size of dimension {} of {}", Access::hint(start), dim,
         describe(*this));
  }
  return parts;
}

std::vector<Tensor> Tensor::chunk(int64_t chunks, int64_t dim, Location where) const {
  const OpScope scope("chunk", where);
  const int64_t axis = existing_axis(*this, dim);
  if (chunks <= 0) fail("the number of chunks must be positive, not {}", chunks);
  const ir::Expr total = shape_of(*this)[axis];
  const ir::Expr piece = ir::ceil_div(total, chunks);
  const bool is_exact = proves_equal(piece * chunks, total) || same_size(total, 0);
  return split_evenly(*this, axis, piece, is_exact ? chunks : count_pieces(total, piece));
}

std::vector<Tensor> Tensor::unbind(int64_t dim, Location where) const {
  const OpScope scope("unbind", where);
  const int64_t axis = existing_axis(*this, dim);
  const int64_t count = size(axis);
  std::vector<Tensor> parts;
  parts.reserve(count);
  for (int64_t index = 0; index < count; ++index) parts.push_back(select(axis, index));
  return parts;
}

Tensor Tensor::diagonal(int64_t offset, int64_t dim1, int64_t dim2, Location where) const {
  const OpScope scope("diagonal", where);
  int64_t rows = existing_axis(*this, dim1);
  int64_t columns = existing_axis(*this, dim2);
  if (rows == columns) fail("needs two different dimensions, not {} and {}", dim1, dim2);
  if (offset < 0) std::swap(rows, columns);
  const TensorImpl& self = impl_of(*this);
  const ir::Shape& sizes = self.layout->sizes;
  const ir::Expr skipped = ir::min(offset < 0 ? -ir::Expr(offset) : offset, sizes[columns]);

  const auto diagonal_of = [&](const ir::Shape& strides, const ir::Expr& start) {
    Layout layout = {dtype(), {}, {}, start + skipped * strides[columns]};
    for (int64_t axis = 0; axis < dim(); ++axis) {
      if (axis == rows || axis == columns) continue;
      layout.sizes.push_back(sizes[axis]);
      layout.strides.push_back(strides[axis]);
    }
    layout.sizes.push_back(ir::min(sizes[rows], sizes[columns] - skipped));
    layout.strides.push_back(strides[rows] + strides[columns]);
    return layout;
  };
  const Layout step = diagonal_of(ir::row_major_strides(sizes), 0);
  const ir::Attributes attributes = {ir::attr::kOffset(step.offset), ir::attr::kShape(step.sizes),
                                     ir::attr::kStrides(step.strides)};
  return make_view(self, diagonal_of(self.layout->strides, self.layout->offset), {{{ir::Op::Strided, attributes}}});
}

Tensor Tensor::as_strided(const Sizes& sizes, const Sizes& strides, const std::optional<Size>& storage_offset,
                          Location where) const {
  const OpScope scope("as_strided", where);
  break_if_view_of_outside_history(*impl_of(*this).base);
  const TensorImpl& self = impl_of(*this);
  if (Trace* trace = context().trace) trace->use_whole_storage(*self.storage);
  Layout layout = {dtype(), to_shape(sizes), ir::Shape(strides.size()),
                   storage_offset ? to_expr(*storage_offset) : self.layout->offset};
  std::ranges::transform(strides, layout.strides.begin(), to_expr);
  const auto is_negative = [](const ir::Expr& size) { return !size_le(0, size); };
  const ir::Expr extent = ir::floor_div(ir::byte_count(*self.storage->type), element_size(dtype()));
  if (strides.size() != sizes.size() || is_negative(layout.offset) ||
      std::ranges::any_of(layout.strides, is_negative) ||
      (!size_le(layout.offset + span_of(layout), extent) && !same_size(ir::element_count(layout.sizes), 0))) {
    fail("the shape {}, strides {} and offset {} do not fit a storage of {} elements", describe(layout.sizes),
         describe(layout.strides), size_hint(layout.offset), size_hint(extent));
  }
  return make_view(self, std::move(layout), std::nullopt);
}

Tensor Tensor::detach(Location where) const {
  const OpScope scope("detach", where);
  const TensorImpl& self = impl_of(*this);
  return make_alias(self, *self.layout);
}

}  // namespace hagane
