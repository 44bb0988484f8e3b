// Reading a tensor's elements on the host.

#include <cstring>

#include "frontend/compile/trace.h"
#include "frontend/core/context.h"
#include "frontend/core/flush.h"
#include "frontend/core/host_view.h"

namespace hagane {
namespace detail {
namespace {

const TensorImpl& real_tensor(const Tensor& tensor) {
  break_graph("a tensor's value is read");
  return impl_of(tensor);
}

std::byte* first_element(const TensorImpl& tensor) {
  const int64_t offset = is_empty(*tensor.layout) ? 0 : tensor.layout->offset.constant();
  return settle(*tensor.storage) + offset * element_size(tensor.layout->dtype);
}

int64_t count_of(const Layout& layout) { return ir::element_count(layout.sizes).constant(); }

void gather_elements(const TensorImpl& tensor, std::byte* destination, DType dtype) {
  const Layout& layout = *tensor.layout;
  const int64_t count = count_of(layout);
  const int width = element_size(layout.dtype);
  if (dtype == layout.dtype && is_row_major(layout)) {
    copy_bytes(Device(), destination, tensor.storage->device, first_element(tensor), count * width);
    return;
  }
  const HostView view(tensor);
  const std::byte* source = view.first_element();
  std::vector<int64_t> index(layout.rank());
  int64_t offset = 0;
  for (int64_t done = 0; done < count; ++done, destination += element_size(dtype)) {
    if (dtype == layout.dtype) {
      std::memcpy(destination, source + offset * width, width);
    } else {
      ir::Literal::load(layout.dtype, source + offset * width).cast(dtype).store(destination);
    }
    for (int axis = layout.rank() - 1; axis >= 0; --axis) {
      offset += layout.strides[axis].constant();
      if (++index[axis] < layout.sizes[axis].constant()) break;
      offset -= std::exchange(index[axis], 0) * layout.strides[axis].constant();
    }
  }
}

}  // namespace

HostView::HostView(const TensorImpl& tensor) : first_(detail::first_element(tensor)) {
  const Layout& layout = *tensor.layout;
  if (tensor.storage->device.is_cpu()) return;
  const int64_t bytes = is_empty(layout) ? 0 : span_of(layout).constant() * element_size(layout.dtype);
  copy_ = copy_of(tensor.storage->device, first_, bytes, Device(), current_origin());
  first_ = copy_->data();
}

void with_bytes(const Tensor& tensor, const std::function<void(std::span<const std::byte>)>& use) {
  const OpScope scope("read", Location());
  const TensorImpl& real = real_tensor(tensor);
  const size_t bytes = count_of(*real.layout) * element_size(real.layout->dtype);
  if (is_row_major(*real.layout)) {
    use({HostView(real).first_element(), bytes});
  } else {
    const Memory copy(Device(), static_cast<int64_t>(bytes), current_origin());
    gather_elements(real, copy.data(), real.layout->dtype);
    use({copy.data(), bytes});
  }
}

}  // namespace detail

Scalar Tensor::item(Location where) const {
  const detail::OpScope scope("item", where);
  const detail::TensorImpl& real = detail::real_tensor(*this);
  if (detail::count_of(*real.layout) != 1)
    detail::fail("needs a tensor of one element, not {}", detail::describe(*this));
  return detail::to_scalar(ir::Literal::load(dtype(), detail::HostView(real).first_element()));
}

size_t Tensor::count_for_reading(Location where) const {
  const detail::OpScope scope("to_vector", where);
  const detail::TensorImpl& real = detail::real_tensor(*this);
  detail::settle(*real.storage);
  return detail::count_of(*real.layout);
}

void Tensor::read_elements(void* destination, DType dtype, Location where) const {
  const detail::OpScope scope("to_vector", where);
  detail::gather_elements(detail::real_tensor(*this), static_cast<std::byte*>(destination), dtype);
}

void* Tensor::data_ptr(Location where) const {
  const detail::OpScope scope("data_ptr", where);
  const detail::TensorImpl& real = detail::real_tensor(*this);
  std::byte* data = detail::first_element(real);
  if (!real.storage->is_exposed) {
    detail::release_readers(*real.storage);
    real.storage->memory->expose();
    real.storage->is_exposed = true;
  }
  return data;
}

void* Tensor::typed_data(DType dtype, Location where) const {
  const detail::OpScope scope("data_ptr", where);
  if (dtype != this->dtype()) detail::fail("the elements of {} are not {}", detail::describe(*this), dtype);
  return data_ptr();
}

}  // namespace hagane
