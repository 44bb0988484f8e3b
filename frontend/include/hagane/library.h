#pragma once

// Ops of your own that are called by name, as with `torch.library`.

#include <hagane/accessor.h>
#include <hagane/compile.h>
#include <hagane/function.h>

namespace hagane {

class OpArgument;

namespace detail {

using OpValue = std::variant<Tensor, int64_t, double, bool, std::vector<int64_t>, KernelBuffer>;

std::vector<Tensor> call_op(std::string_view name, const std::vector<OpArgument>& arguments, Location where);

/// A callable that takes its arguments as a list, with the alternative that each has to be.
struct Boxed {
  using Values = std::vector<OpValue>;

  template <class F>
  explicit Boxed(F function)
      : Boxed(std::move(function), static_cast<decltype(parameters_of(std::function(function)))*>(nullptr)) {}

  std::vector<size_t> parameters;
  std::function<std::vector<Tensor>(const Values&)> call;

 private:
  template <class F, class... Parameters>
  Boxed(F&& function, std::tuple<Parameters...>* /*types*/)
      : parameters{OpValue(std::in_place_type<Parameters>).index()...}, call([function](const Values& values) {
          auto next = values.begin();
          const std::tuple<const Parameters&...> arguments{std::get<Parameters>(*next++)...};
          if constexpr (std::is_void_v<std::invoke_result_t<F, Parameters...>>) {
            return std::apply(function, arguments), std::vector<Tensor>();
          } else {
            return as_list(std::apply(function, arguments));
          }
        }) {}
};

}  // namespace detail

/// A value for a parameter of a schema: `Tensor`, `Tensor?`, `int`, `float`, `bool` or `int[]`.
class OpArgument {
 public:
  OpArgument(const Tensor& tensor) : value_(tensor) {}
  OpArgument(std::vector<int64_t> list) : value_(std::move(list)) {}
  template <class T>
    requires std::is_arithmetic_v<T>
  OpArgument(T number)
      : value_(static_cast<
               std::conditional_t<std::same_as<T, bool>, bool, std::conditional_t<std::integral<T>, int64_t, double>>>(
            number)) {}

 private:
  friend std::vector<Tensor> detail::call_op(std::string_view name, const std::vector<OpArgument>& arguments,
                                             Location where);

  detail::OpValue value_;
};

/// The ops of one namespace, for as long as it lives. The functions that it is given take the schema's parameters as
/// Tensor, int64_t, double, bool and std::vector<int64_t>, and give a Tensor or a vector of them.
class Library {
 public:
  explicit Library(std::string name_space, Location where = Location::current());
  ~Library();
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;

  /// Such as "scale(Tensor x, float factor=2) -> Tensor", or "-> (Tensor, Tensor)".
  Library& define(std::string_view schema, Location where = Location::current());

  /// A composition of other ops, for one kind of device or else for all that have nothing of their own.
  template <class F>
  Library& impl(std::string_view name, F composition, Location where = Location::current()) {
    return add(name, Role::Composition, {}, detail::Boxed(std::move(composition)), where);
  }
  template <class F>
  Library& impl(std::string_view name, Device device, F composition, Location where = Location::current()) {
    return add(name, Role::Composition, device.type, detail::Boxed(std::move(composition)), where);
  }

  /// Opaque C++, which becomes one step of a program. It takes a KernelBuffer for each tensor, and then one for each
  /// result. It must be a pure function, may run on any thread, and cannot call ops. The op needs `register_fake` too.
  template <class F>
  Library& kernel(std::string_view name, Device device, F function, Location where = Location::current()) {
    return add(name, Role::Kernel, device.type, detail::Boxed(std::move(function)), where);
  }
  /// The shape rule of a kernel: it gives tensors with the results' dtypes and sizes, whose values are never used.
  template <class F>
  Library& register_fake(std::string_view name, F rule, Location where = Location::current()) {
    return add(name, Role::ShapeRule, {}, detail::Boxed(std::move(rule)), where);
  }

  /// It takes the gradient at each result and then the op's arguments, and gives the gradient at each tensor of those.
  template <class F>
  Library& register_autograd(std::string_view name, F derivative, Location where = Location::current()) {
    return add(name, Role::Derivative, {}, detail::Boxed(std::move(derivative)), where);
  }

 private:
  enum class Role : uint8_t { Composition, Kernel, ShapeRule, Derivative };

  Library& add(std::string_view name, Role role, std::optional<Device::Type> device, detail::Boxed function,
               Location where);

  std::string name_space_;
  std::vector<std::string> defined_;
};

/// Calls "my_ops::relu_squared". For an op with several results, ask for a `std::vector<Tensor>`.
template <class Result = Tensor>
Result call_op(std::string_view name, const std::vector<OpArgument>& arguments, Location where = Location::current()) {
  std::vector<Tensor> results = detail::call_op(name, arguments, where);
  if constexpr (std::same_as<Result, Tensor>) {
    detail::require_one_result(name, results.size(), where);
    return results.front();
  } else {
    return results;
  }
}

}  // namespace hagane
