#pragma once

#include <hagane/detail/op_lists.h>
#include <hagane/device.h>
#include <hagane/dtype.h>
#include <hagane/error.h>
#include <hagane/operand.h>
#include <hagane/scalar.h>
#include <hagane/size.h>

#include <atomic>
#include <functional>
#include <optional>
#include <string>
#include <tuple>

namespace hagane {

namespace autograd {
class Node;
}

namespace detail {

struct TensorImpl;

template <class T>
constexpr DType dtype_of() {
  if constexpr (std::same_as<T, bool>) return DType::Bool;
  if constexpr (std::same_as<T, uint8_t>) return DType::UInt8;
  if constexpr (std::floating_point<T>) return sizeof(T) == 4 ? DType::Float32 : DType::Float64;
  if constexpr (sizeof(T) <= 2) return sizeof(T) == 1 ? DType::Int8 : DType::Int16;
  return sizeof(T) == 4 ? DType::Int32 : DType::Int64;
}

/// The operand of `operator[]`, which cannot take a Location of its own.
struct Subscript {
  template <SizeOrInteger T>
  Subscript(const T& index, Location where = Location::current()) : index(index), where(where) {}

  Size index;
  Location where;
};

/// Likewise for `operator=`.
struct Assigned {
  template <std::convertible_to<Operand> T>
  Assigned(const T& value, Location where = Location::current()) : value(value), where(where) {}

  Operand value;
  Location where;
};

/// Likewise for `operator<<`.
struct LocatedStream {
  LocatedStream(std::ostream& stream, Location where = Location::current()) : stream(&stream), where(where) {}

  std::ostream* stream;
  Location where;
};

}  // namespace detail

/// The C++ types that have a DType.
template <class T>
concept Element = std::same_as<T, bool> || std::same_as<T, uint8_t> || std::signed_integral<T> ||
                  std::same_as<T, float> || std::same_as<T, double>;

/// A handle to a strided view of shared storage, with PyTorch's semantics. Copying the handle copies no elements, and
/// a const handle can still write them. Ops are recorded and run when a value is read, which is never visible.
class Tensor {
 public:
  /// An undefined tensor.
  Tensor() noexcept;
  Tensor(const Tensor& other) noexcept;
  Tensor(Tensor&& other) noexcept;
  Tensor& operator=(const Tensor& other) & noexcept;
  Tensor& operator=(Tensor&& other) & noexcept;
  ~Tensor();

  /// Assigning to a temporary writes its elements: `x[0] = y`.
  void operator=(const detail::Assigned& source) &&;

  bool defined() const;
  /// Whether both are handles to one tensor.
  bool is_same(const Tensor& other) const;
  /// Whether both are views of one storage.
  bool is_alias_of(const Tensor& other) const;

  DType dtype() const;
  Device device() const;
  bool is_cuda() const { return device().is_cuda(); }
  /// For a new tensor with this dtype and device.
  TensorOptions options() const { return {dtype(), device()}; }
  int64_t dim() const;
  Size size(int64_t dim, Location where = Location::current()) const;
  Sizes sizes() const;
  Size stride(int64_t dim, Location where = Location::current()) const;
  Sizes strides() const;
  Size storage_offset() const;
  Size numel() const;
  bool is_contiguous() const;

  // Reading values. Inside `compile` each of these is a graph break.

  /// The only element, converted to T.
  template <class T>
  T item(Location where = Location::current()) const {
    return item(where).template to<T>();
  }
  Scalar item(Location where = Location::current()) const;

  /// The elements in row-major order, converted to T.
  template <Element T>
  std::vector<T> to_vector(Location where = Location::current()) const {
    std::vector<std::conditional_t<std::same_as<T, bool>, uint8_t, T>> values(count_for_reading(where));
    read_elements(values.data(), detail::dtype_of<T>(), where);
    if constexpr (std::same_as<T, bool>) {
      return {values.begin(), values.end()};
    } else {
      return values;
    }
  }

  /// The first element's address, valid while the storage lives. From then on, ops on the storage run at once;
  /// on a GPU, where it is an address in the device's memory, they are queued at once on the default stream.
  void* data_ptr(Location where = Location::current()) const;
  template <Element T>
  T* data_ptr(Location where = Location::current()) const {
    return static_cast<T*>(typed_data(detail::dtype_of<T>(), where));
  }

  // Views, which share this tensor's storage. `reshape` and `flatten` copy when no view is possible.

  Tensor view(const Sizes& sizes, Location where = Location::current()) const;
  Tensor view(std::initializer_list<Size> sizes, Location where = Location::current()) const;
  Tensor view(DType dtype, Location where = Location::current()) const;
  Tensor reshape(const Sizes& sizes, Location where = Location::current()) const;
  Tensor flatten(int64_t start_dim = 0, int64_t end_dim = -1, Location where = Location::current()) const;
  Tensor unflatten(int64_t dim, const Sizes& sizes, Location where = Location::current()) const;
  Tensor squeeze(Location where = Location::current()) const;
  Tensor squeeze(int64_t dim, Location where = Location::current()) const;
  Tensor unsqueeze(int64_t dim, Location where = Location::current()) const;
  Tensor permute(const std::vector<int64_t>& dims, Location where = Location::current()) const;
  Tensor transpose(int64_t dim0, int64_t dim1, Location where = Location::current()) const;
  Tensor t(Location where = Location::current()) const;
  Tensor mT(Location where = Location::current()) const;
  Tensor expand(const Sizes& sizes, Location where = Location::current()) const;
  Tensor slice(int64_t dim = 0, const std::optional<Size>& start = {}, const std::optional<Size>& end = {},
               int64_t step = 1, Location where = Location::current()) const;
  Tensor narrow(int64_t dim, const Size& start, const Size& length, Location where = Location::current()) const;
  Tensor select(int64_t dim, const Size& index, Location where = Location::current()) const;
  Tensor operator[](const detail::Subscript& subscript) const;
  std::vector<Tensor> split(const Size& size, int64_t dim = 0, Location where = Location::current()) const;
  std::vector<Tensor> split_with_sizes(const Sizes& sizes, int64_t dim = 0, Location where = Location::current()) const;
  std::vector<Tensor> chunk(int64_t chunks, int64_t dim = 0, Location where = Location::current()) const;
  std::vector<Tensor> unbind(int64_t dim = 0, Location where = Location::current()) const;
  Tensor diagonal(int64_t offset = 0, int64_t dim1 = 0, int64_t dim2 = 1, Location where = Location::current()) const;
  Tensor as_strided(const Sizes& sizes, const Sizes& strides, const std::optional<Size>& storage_offset = {},
                    Location where = Location::current()) const;
  Tensor detach(Location where = Location::current()) const;

  // Copies.

  Tensor contiguous(Location where = Location::current()) const;
  Tensor clone(Location where = Location::current()) const;
  /// This very tensor if it is on that device already. Gradients flow back through the copy.
  Tensor to(Device device, Location where = Location::current()) const;
  Tensor to(Device device, DType dtype, Location where = Location::current()) const;
  Tensor cpu(Location where = Location::current()) const;
  Tensor cuda(Location where = Location::current()) const;
  /// Writes `source`, from any device, broadcast and converted, into this tensor's elements.
  Tensor copy_(const Tensor& source, Location where = Location::current()) const;
  Tensor fill_(const Scalar& value, Location where = Location::current()) const;

  // Autograd.

  bool requires_grad() const;
  Tensor requires_grad_(bool requires_grad = true, Location where = Location::current()) const;
  bool is_leaf() const;
  /// What `backward` has accumulated for a leaf, or for a tensor that retains it; undefined until then.
  Tensor grad(Location where = Location::current()) const;
  /// Replaces the gradient. `set_grad({})` drops it.
  void set_grad(const Tensor& grad, Location where = Location::current()) const;
  /// Adds the gradient of this tensor to the `grad` of each leaf that it came from. `gradient` may be left out for a
  /// tensor of one element. With `create_graph` those gradients can be differentiated; `retain_graph` defaults to it.
  void backward(const Tensor& gradient = {}, std::optional<bool> retain_graph = {}, bool create_graph = false,
                Location where = Location::current()) const;
  /// Makes a tensor that is not a leaf keep its `grad` too.
  void retain_grad(Location where = Location::current()) const;
  bool retains_grad() const;
  /// The op that gradients of this tensor go to next; null for a leaf.
  autograd::Node grad_fn(Location where = Location::current()) const;

  /// Calls `hook` with each gradient of this tensor. If it gives a defined Tensor, that goes on in its place.
  template <std::invocable<Tensor> Hook>
  uint64_t register_hook(Hook hook, Location where = Location::current()) const {
    if constexpr (std::is_void_v<std::invoke_result_t<Hook&, Tensor>>) {
      return add_hook([hook](const Tensor& gradient) mutable { return hook(gradient), Tensor(); }, where);
    } else {
      return add_hook(std::move(hook), where);
    }
  }
  /// Takes what `register_hook` gave.
  void remove_hook(uint64_t hook, Location where = Location::current()) const;

#include <hagane/detail/tensor_methods.h>

 private:
  friend struct detail::Access;

  uint64_t add_hook(std::function<Tensor(const Tensor&)> hook, Location where) const;
  size_t count_for_reading(Location where) const;
  void read_elements(void* destination, DType dtype, Location where) const;
  void* typed_data(DType dtype, Location where) const;

  std::shared_ptr<detail::TensorImpl> impl_;
  mutable std::atomic<uint32_t> mark_;  // whether a compiled function captured this very handle
};

namespace detail {
Tensor copy_elements(const void* values, size_t count, DType dtype, const Sizes& sizes, Location where);
}

/// A tensor of the given sizes that holds a copy of `values`.
template <Element T>
Tensor tensor(const std::vector<T>& values, const Sizes& sizes, Location where = Location::current()) {
  if constexpr (std::same_as<T, bool>) {
    const std::vector<uint8_t> bytes(values.begin(), values.end());
    return detail::copy_elements(bytes.data(), bytes.size(), DType::Bool, sizes, where);
  } else {
    return detail::copy_elements(values.data(), values.size(), detail::dtype_of<T>(), sizes, where);
  }
}
template <Element T>
Tensor tensor(const std::vector<T>& values, std::initializer_list<Size> sizes, Location where = Location::current()) {
  return tensor(values, Sizes(sizes), where);
}

/// A tensor of one dimension that holds a copy of `values`.
template <Element T>
Tensor tensor(const std::vector<T>& values, Location where = Location::current()) {
  return tensor(values, {values.size()}, where);
}

/// As in PyTorch, a list of floating-point numbers gives float32, and a list of integers int64.
template <Element T>
Tensor tensor(std::initializer_list<T> values, Location where = Location::current()) {
  using Number = std::conditional_t<std::floating_point<T>, float, int64_t>;
  return tensor(std::vector<std::conditional_t<std::same_as<T, bool>, bool, Number>>(values.begin(), values.end()),
                where);
}

/// A tensor of no dimensions: bool, int64 or float32.
Tensor tensor(const Scalar& value, Location where = Location::current());

/// A tensor whose elements are unspecified.
Tensor empty(const Sizes& sizes, TensorOptions options = {}, Location where = Location::current());

/// Wraps the caller's memory without a copy. Ops on it run before they return, so the memory may be read and written
/// between them. It must outlive the tensor and its views; `release` is called when they are gone. Memory
/// on a GPU needs its device among the options.
Tensor from_blob(void* data, const Sizes& sizes, const Sizes& strides, TensorOptions options,
                 std::function<void()> release = {}, Location where = Location::current());
Tensor from_blob(void* data, const Sizes& sizes, TensorOptions options, Location where = Location::current());
template <Element T>
Tensor from_blob(T* data, const Sizes& sizes, Location where = Location::current()) {
  return from_blob(data, sizes, detail::dtype_of<T>(), where);
}
template <Element T>
Tensor from_blob(T* data, const Sizes& sizes, Device device, Location where = Location::current()) {
  return from_blob(data, sizes, TensorOptions(detail::dtype_of<T>(), device), where);
}

/// Restarts the random numbers. They are the same with and without `compile`.
void manual_seed(uint64_t seed, Location where = Location::current());

/// Runs every op that this thread has recorded, and throws if one fails. Inside `compile` it does nothing.
void synchronize(Location where = Location::current());

/// The values, with the middle of a large tensor left out, then the type.
std::string to_string(const Tensor& tensor, Location where = Location::current());
std::ostream& operator<<(detail::LocatedStream stream, const Tensor& tensor);

}  // namespace hagane
