// The Tensor handle and what it tells about itself.

#include "frontend/compile/captures.h"
#include "frontend/core/tensor_impl.h"
#include "frontend/dispatch.h"

namespace hagane {

using detail::impl_of;
using detail::OpScope;

Tensor::Tensor() noexcept : mark_(detail::mark_for_new_handle()) {}

Tensor::Tensor(const Tensor& other) noexcept : impl_(other.impl_), mark_(detail::mark_for_new_handle()) {
  detail::note_read(other);
}

Tensor::Tensor(Tensor&& other) noexcept : mark_(detail::mark_for_new_handle()) {
  detail::note_read(other);
  detail::note_change(other);
  impl_ = std::move(other.impl_);
}

Tensor& Tensor::operator=(const Tensor& other) & noexcept {
  if (this == &other) return *this;
  detail::note_read(other);
  if (impl_ != other.impl_) detail::note_change(*this);
  impl_ = other.impl_;
  return *this;
}

Tensor& Tensor::operator=(Tensor&& other) & noexcept {
  return *this = static_cast<const Tensor&>(Tensor(std::move(other)));
}

Tensor::~Tensor() { detail::note_change(*this); }

void Tensor::operator=(const detail::Assigned& source) && {
  const auto& [value, where] = source;
  value.is_tensor() ? copy_(value.tensor(), where) : fill_(value.scalar(), where);
}

bool Tensor::defined() const {
  detail::note_read(*this);
  return impl_ != nullptr;
}

bool Tensor::is_same(const Tensor& other) const {
  if (!defined() || !other.defined()) return defined() == other.defined();
  return impl_of(*this).identity() == impl_of(other).identity();
}

bool Tensor::is_alias_of(const Tensor& other) const { return impl_of(*this).storage == impl_of(other).storage; }

DType Tensor::dtype() const { return impl_of(*this).layout->dtype; }

Device Tensor::device() const { return impl_of(*this).storage->device; }

int64_t Tensor::dim() const { return impl_of(*this).layout->rank(); }

namespace {

/// Unlike ops, this takes the recorder's lock only to report an error.
int64_t existing_dim(const Tensor& tensor, int64_t dim, std::string_view name, Location where) {
  const int64_t rank = tensor.defined() ? tensor.dim() : 0;
  if (dim >= -rank && dim < rank) return dim < 0 ? dim + rank : dim;
  const OpScope scope(name, where);
  detail::fail("{} has no dimension {}", detail::describe(tensor), dim);
}

}  // namespace

Size Tensor::size(int64_t dim, Location where) const {
  const int64_t axis = existing_dim(*this, dim, "size", where);
  return detail::to_size(impl_of(*this).layout->sizes[axis]);
}

Size Tensor::stride(int64_t dim, Location where) const {
  const int64_t axis = existing_dim(*this, dim, "stride", where);
  return detail::to_size(impl_of(*this).layout->strides[axis]);
}

Sizes Tensor::sizes() const { return detail::to_sizes(impl_of(*this).layout->sizes); }

Sizes Tensor::strides() const { return detail::to_sizes(impl_of(*this).layout->strides); }

Size Tensor::storage_offset() const { return detail::to_size(impl_of(*this).layout->offset); }

Size Tensor::numel() const { return detail::to_size(ir::element_count(detail::shape_of(*this))); }

bool Tensor::is_contiguous() const {
  const detail::Layout& layout = *impl_of(*this).layout;
  if (is_row_major(layout) || detail::same_size(ir::element_count(layout.sizes), 0)) return true;
  const ir::Shape expected = ir::row_major_strides(layout.sizes);
  for (int axis = 0; axis < layout.rank(); ++axis) {
    if (!detail::same_size(layout.strides[axis], expected[axis]) && !detail::same_size(layout.sizes[axis], 1))
      return false;
  }
  return true;
}

}  // namespace hagane
