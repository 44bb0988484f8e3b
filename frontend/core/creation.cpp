// Tensors made from the user's data.

#include <cstring>

#include "frontend/compile/trace.h"
#include "frontend/core/context.h"
#include "frontend/core/devices.h"
#include "frontend/dispatch.h"

namespace hagane {
namespace detail {
namespace {

/// Memory that exists already cannot follow a dynamic size.
ir::Shape fixed_shape(const Sizes& sizes) { return to_shape(sizes.vec()); }

}  // namespace

Tensor tensor_from_bytes(DType dtype, const Sizes& sizes, const std::function<void(std::span<std::byte>)>& fill) {
  const auto type = std::make_shared<const ir::TensorType>(ir::TensorType{dtype, fixed_shape(sizes)});
  const int64_t bytes = concrete_bytes(*type);
  auto memory = std::make_shared<Memory>(Device(), bytes, current_origin());
  fill({memory->data(), static_cast<size_t>(bytes)});
  if (context().trace != nullptr || context().enclosure != nullptr)
    return make_tensor({make_leaf(*type, std::move(memory))}, identity_order(type->rank()), Device());
  auto layout = std::make_shared<const Layout>(contiguous_layout(dtype, type->shape));
  return Access::wrap(make_impl(make_settled_storage(type, std::move(memory)), make_base(std::move(layout))));
}

Tensor copy_elements(const void* values, size_t count, DType dtype, const Sizes& sizes, Location where) {
  const OpScope scope("tensor", where);
  const ir::Shape shape = fixed_shape(sizes);
  if (ir::element_count(shape) != static_cast<int64_t>(count)) {
    fail("the shape {} has {} elements, but there are {} values", describe(shape), ir::element_count(shape), count);
  }
  return tensor_from_bytes(dtype, sizes, [&](std::span<std::byte> bytes) {
    if (!bytes.empty()) std::memcpy(bytes.data(), values, bytes.size());
  });
}

}  // namespace detail

Tensor tensor(const Scalar& value, Location where) {
  const detail::OpScope scope("tensor", where);
  return detail::scalar_tensor(value, value.dtype() == DType::Float64 ? DType::Float32 : value.dtype());
}

Tensor empty(const Sizes& sizes, TensorOptions options, Location where) {
  const detail::OpScope scope("empty", where);
  detail::place_results_on(options.device);
  Tensor result = detail::scalar_tensor(0, options.dtype.value_or(DType::Float32), detail::to_shape(sizes));
  detail::impl_of(result).storage->is_unspecified = true;
  return result;
}

Tensor from_blob(void* data, const Sizes& sizes, const Sizes& strides, TensorOptions options,
                 std::function<void()> release, Location where) {
  using namespace detail;
  const OpScope scope("from_blob", where);
  break_graph("the memory may not outlive the call; wrap it outside the function");
  const DType dtype = options.dtype.value_or(DType::Float32);
  const Device device = options.device.value_or(Device());
  require_device(device);
  const std::vector<int64_t> steps = strides.vec();
  const auto layout = std::make_shared<const Layout>(Layout{dtype, fixed_shape(sizes), {steps.begin(), steps.end()}});
  if (steps.size() != sizes.size() || std::ranges::any_of(steps, [](int64_t stride) { return stride < 0; })) {
    fail("the strides {} do not suit the shape {}", describe(layout->strides), describe(layout->sizes));
  }
  if (data == nullptr && !is_empty(*layout))
    fail("the address of a tensor of shape {} is null", describe(layout->sizes));
  if (reinterpret_cast<uintptr_t>(data) % element_size(dtype) != 0)
    fail("the address {} is not aligned for {}", data, dtype);
  if (device.is_cuda() && !is_empty(*layout) && runtime::cuda::device_of(data) != device.index)
    fail("the address {} is not in the memory of {}", data, device);

  const ir::Shape extent = is_row_major(*layout) ? layout->sizes : ir::Shape{span_of(*layout)};
  static std::byte nothing;  // a settled storage has an address
  auto memory = std::make_shared<Memory>(device, data != nullptr ? data : &nothing, std::move(release));
  auto storage = make_settled_storage(std::make_shared<const ir::TensorType>(ir::TensorType{dtype, extent}), memory);
  auto base = std::make_shared<Base>(Base{layout});
  return Access::wrap(make_impl(std::move(storage), std::move(base)));
}

Tensor from_blob(void* data, const Sizes& sizes, TensorOptions options, Location where) {
  const detail::OpScope scope("from_blob", where);
  const detail::Layout layout =
      detail::contiguous_layout(options.dtype.value_or(DType::Float32), detail::fixed_shape(sizes));
  return from_blob(data, sizes, detail::to_sizes(layout.strides), options);
}

}  // namespace hagane
