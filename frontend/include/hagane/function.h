#pragma once

#include <hagane/autograd.h>

#include <map>
#include <typeinfo>

namespace hagane {

namespace autograd {
class AutogradContext;
using variable_list = std::vector<Tensor>;
}  // namespace autograd

namespace detail {

class FunctionNode;

using Forward = std::function<autograd::variable_list(autograd::AutogradContext*)>;
using Derivative = std::function<autograd::variable_list(autograd::AutogradContext*, autograd::variable_list)>;

/// `inputs` has an undefined tensor for each argument that is none.
autograd::variable_list apply_function(std::string_view name, const autograd::variable_list& inputs,
                                       const Forward& forward, Derivative derivative, Location where);
/// "Cube", for `ns::Cube`.
std::string_view name_of_class(const std::type_info& type);

/// For a call that gives one Tensor where it could give a list.
void require_one_result(std::string_view name, size_t count, Location where);

inline std::vector<Tensor> as_list(Tensor tensor) { return {std::move(tensor)}; }
inline std::vector<Tensor> as_list(std::vector<Tensor> tensors) { return tensors; }

}  // namespace detail

namespace autograd {

/// What the forward pass of a Function leaves for its backward pass.
class AutogradContext {
 public:
  /// Inputs and results that are saved this way keep their history, so the backward pass can be differentiated.
  void save_for_backward(variable_list tensors) { saved_ = std::move(tensors); }
  const variable_list& get_saved_variables() const { return saved_; }
  /// Arguments count as the gradients that `backward` gives do.
  bool needs_input_grad(size_t argument) const { return argument < needs_grad_.size() && needs_grad_[argument]; }
  /// These results will not require grad.
  void mark_non_differentiable(variable_list results) { non_differentiable_ = std::move(results); }

  std::map<std::string, Scalar> saved_data;

 private:
  friend class detail::FunctionNode;

  variable_list saved_;
  variable_list non_differentiable_;
  std::vector<bool> needs_grad_;
};

/// An op with a derivative of your own. T derives from this, and has
///
///   static Tensor forward(AutogradContext* context, arguments...);  // or it gives a variable_list
///   static variable_list backward(AutogradContext* context, variable_list grad_outputs);
///
/// `backward` gives a gradient, or an undefined tensor, for each argument, and for each tensor of a list among them.
/// Both are traced as any other code is, so they fuse with the ops around them.
template <class T>
struct Function {
  Function() = delete;

  template <class... Rest>
  static auto apply(detail::LocatedTensor first, const Rest&... rest) {
    return apply_at(first.where, first.tensor, rest...);
  }
  template <class First, class... Rest>
    requires(!std::convertible_to<First, Tensor>)
  static auto apply(const First& first, const Rest&... rest) {
    return apply_at(Location(), first, rest...);
  }

 private:
  template <class... Arguments>
  static auto apply_at(Location where, const Arguments&... arguments) {
    variable_list inputs;
    const auto add = [&]<class Argument>(const Argument& argument) {
      if constexpr (std::derived_from<Argument, Tensor>) {
        inputs.push_back(argument);
      } else if constexpr (std::same_as<Argument, std::optional<Tensor>>) {
        inputs.push_back(argument.value_or(Tensor()));
      } else if constexpr (std::same_as<Argument, variable_list>) {
        inputs.insert(inputs.end(), argument.begin(), argument.end());
      } else {
        inputs.emplace_back();
      }
    };
    (add(arguments), ...);
    const auto forward = [&](AutogradContext* context) { return detail::as_list(T::forward(context, arguments...)); };
    variable_list results =
        detail::apply_function(detail::name_of_class(typeid(T)), inputs, forward, T::backward, where);
    if constexpr (std::same_as<decltype(T::forward(nullptr, arguments...)), Tensor>) {
      return Tensor(results.front());
    } else {
      return results;
    }
  }
};

}  // namespace autograd
}  // namespace hagane
