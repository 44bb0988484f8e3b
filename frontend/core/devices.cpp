// Tensors on devices, and between them.

#include "frontend/core/devices.h"

#include <hagane/cuda.h>
#include <hagane/setting.h>

#include <charconv>
#include <unordered_map>

#include "codegen/cuda/nvrtc.h"
#include "frontend/compile/trace.h"
#include "frontend/core/addressing.h"
#include "frontend/core/context.h"
#include "frontend/core/flush.h"

namespace hagane {
namespace detail {
namespace {

Edge edge_across(Edge source, Device from, Device to);

/// A copy between devices, on the tape. It keeps each part of a backward pass on the device of its forward part.
class TransferNode : public TapeNode {
 public:
  TransferNode(Edge source, Device from, Device to) : TapeNode({std::move(source)}, 1), from_(from), to_(to) {}

  std::vector<Variable> backward(std::vector<Variable> gradients) override {
    const auto& [value, edge] = gradients.front();
    const std::shared_ptr<Storage> computed = compute({&value, 1}, to_).front();
    auto memory = copy_of(to_, computed->memory->data(), concrete_bytes(value.type()), from_, current_origin());
    return {{make_leaf(value.type(), std::move(memory)), edge_across(edge, to_, from_)}};
  }

 private:
  Device from_;
  Device to_;
};

Edge edge_across(Edge source, Device from, Device to) {
  return source && context().grad_enabled ? Edge{std::make_shared<TransferNode>(std::move(source), from, to)} : Edge{};
}

/// The tensor's elements lie without gaps or repeats.
Tensor copy_dense(const TensorImpl& tensor, Device device) {
  const Layout& layout = *tensor.layout;
  const ir::Axes order = memory_order(layout);
  const auto type = std::make_shared<const ir::TensorType>(ir::TensorType{layout.dtype, permuted(layout.sizes, order)});
  const int64_t offset = is_empty(layout) ? 0 : layout.offset.constant() * element_size(layout.dtype);
  const Device from = tensor.storage->device;
  auto memory = copy_of(from, settle(*tensor.storage) + offset, concrete_bytes(*type), device, current_origin());
  auto base = make_base(std::make_shared<const Layout>(dense_layout(layout.dtype, layout.sizes, order)),
                        tensor.base->edge ? edge_across(read(tensor).edge, from, device) : Edge{});
  return Access::wrap(make_impl(make_settled_storage(type, std::move(memory)), std::move(base)));
}

Setting& tf32_setting() {
  static Setting& setting = *new Setting("allow_tf32");
  return setting;
}

const runtime::cuda::Device& gpu_of(Device device) {
  if (!device.is_cuda()) fail("needs a CUDA device, not {}", device);
  require_device(device);
  return stream_of(device).device;
}

}  // namespace

void require_device(Device device) {
  if (device.is_cpu()) return;
  try {
    stream_of(device);
    codegen::cuda::nvrtc_info();
  } catch (const Error& error) {
    fail("{}", error.what());
  }
}

void require_usable_on(Device device, const TensorImpl& tensor) {
  const Device actual = tensor.storage->device;
  if (actual == device) return;
  // Ops broadcast a number before they record.
  const bool is_number =
      ir::element_count(without_repeats(*tensor.layout).sizes) == 1 && (tensor.layout->rank() == 0 || tensor.is_view);
  if (actual.is_cpu() && (is_number || tensor.storage->type->shape.empty())) return;
  fail("expected all tensors to be on the same device, but found {} and {}; move one with to()", device, actual);
}

void move_to(Device device, const std::vector<Tensor>& tensors) {
  require_device(device);
  const ScopedValue<Trace*> untraced(context().trace, nullptr);
  std::unordered_map<std::shared_ptr<Storage>, std::shared_ptr<Storage>> moved;
  for (const Tensor& handle : tensors) {
    for (TensorImpl* tensor : {Access::impl(handle).get(), Access::impl(handle)->base->grad.get()}) {
      if (tensor == nullptr || tensor->storage->device == device) continue;
      Storage& old = *tensor->storage;
      std::shared_ptr<Storage>& copy = moved[tensor->storage];
      if (!copy) {
        copy = make_settled_storage(
            old.type, copy_of(old.device, settle(old), concrete_bytes(*old.type), device, current_origin()));
      }
      tensor->storage = copy;
      if (!tensor->is_view) tensor->base->device = device;
    }
  }
}

void place_results_on(std::optional<Device> device) {
  if (!device) return;
  require_device(*device);
  context().site = {*device, true};
}

}  // namespace detail

Device Device::parse(std::string_view name) {
  if (name == "cpu") return Type::CPU;
  if (name == "cuda") return Type::CUDA;
  if (constexpr std::string_view kPrefix = "cuda:"; name.starts_with(kPrefix)) {
    int index = -1;
    const char* const end = name.data() + name.size();
    if (std::from_chars(name.data() + kPrefix.size(), end, index).ptr == end && index >= 0) return {Type::CUDA, index};
  }
  ir::fail({.op = "Device"}, R"("{}" is not a device: expected "cpu", "cuda" or the like of "cuda:1")", name);
}

std::string to_string(Device device) { return device.is_cpu() ? "cpu" : fmt::format("cuda:{}", device.index); }

Tensor Tensor::to(Device device, Location where) const {
  using namespace detail;
  const OpScope scope("to", where);
  if (device == this->device()) return *this;
  require_device(device);
  const TensorImpl& self = impl_of(*this);
  // A trace becomes one program on one device, which copies at its edges.
  if (context().trace != nullptr) return make_tensor(with_own_edge(read(self)), memory_order(*self.layout), device);
  return dense_order(*self.layout) ? copy_dense(self, device) : copy_dense(impl_of(clone()), device);
}

Tensor Tensor::to(Device device, DType dtype, Location where) const { return to(device, where).to(dtype, where); }

Tensor Tensor::cpu(Location where) const { return to(Device::Type::CPU, where); }

Tensor Tensor::cuda(Location where) const { return is_cuda() ? *this : to(Device::Type::CUDA, where); }

bool cuda::is_available() {
  try {
    detail::require_device(Device::Type::CUDA);
    return true;
  } catch (const Error&) {
    return false;
  }
}

int cuda::device_count() { return runtime::cuda::device_count(); }

void cuda::synchronize(Device device, Location where) {
  if (detail::context().trace != nullptr) return;
  const auto& gpu = [&]() -> const runtime::cuda::Device& {
    const detail::OpScope scope("synchronize", where);
    hagane::synchronize();
    return detail::gpu_of(device);
  }();
  runtime::cuda::synchronize(gpu);  // without the recorder's lock, so that other threads go on
}

void cuda::empty_cache(Device device, Location where) {
  const detail::OpScope scope("empty_cache", where);
  runtime::cuda::empty_cache(detail::gpu_of(device));
}

bool cuda::allow_tf32() { return detail::tf32_setting().get() != 0; }

void cuda::set_allow_tf32(bool allowed, Location where) {
  const detail::OpScope scope("set_allow_tf32", where);
  detail::break_graph("one program has one precision");
  hagane::synchronize();  // what is recorded keeps the precision that it was recorded under
  detail::tf32_setting().set(allowed ? 1 : 0);
}

}  // namespace hagane
