#pragma once

// Functions that take functions: control flow, batching, and derivatives as values.

#include <hagane/compile.h>
#include <hagane/function.h>

namespace hagane {
namespace detail {

template <class F>
using Signature = decltype(std::function(std::declval<F>()));

void require_argument_count(size_t taken, size_t given);

/// The tensors, or the only one if that is what F gives.
template <class F>
auto as_result_of(std::vector<Tensor> tensors, [[maybe_unused]] std::string_view name,
                  [[maybe_unused]] Location where) {
  if constexpr (std::same_as<typename Signature<F>::result_type, Tensor>) {
    require_one_result(name, tensors.size(), where);
    return Tensor(tensors.front());
  } else {
    return tensors;
  }
}

}  // namespace detail

/// A callable with one signature, which takes tensors, one by one or as a vector, and gives a Tensor or a vector of
/// them. Wrap a module or a compiled function in a lambda.
class TensorFunction {
 public:
  template <class F, class Parameters = decltype(detail::parameters_of(detail::Signature<F>()))>
    requires(!std::same_as<F, TensorFunction>)
  TensorFunction(F function)
      : call_([function](const std::vector<Tensor>& tensors) mutable {
          if constexpr (std::same_as<Parameters, std::tuple<std::vector<Tensor>>>) {
            return detail::as_list(function(tensors));
          } else {
            return spread(function, tensors, std::make_index_sequence<std::tuple_size_v<Parameters>>());
          }
        }) {}

  std::vector<Tensor> operator()(const std::vector<Tensor>& tensors) const { return call_(tensors); }

 private:
  template <class F, size_t... kIndex>
  static std::vector<Tensor> spread(F& function, const std::vector<Tensor>& tensors,
                                    std::index_sequence<kIndex...> /*indices*/) {
    detail::require_argument_count(sizeof...(kIndex), tensors.size());
    return detail::as_list(function(tensors[kIndex]...));
  }

  std::function<std::vector<Tensor>(const std::vector<Tensor>&)> call_;
};

struct VmapOptions {
  /// For each argument, the dimension to map over, or none if all examples share it. If empty, it is 0 for all.
  std::vector<std::optional<int64_t>> in_dims = {};
  /// Where the examples go: one dimension for all results, or one for each.
  Dims out_dims = 0;
};

namespace detail {
std::vector<Tensor> cond(const Tensor& predicate, const TensorFunction& if_true, const TensorFunction& if_false,
                         const std::vector<Tensor>& operands, Location where);
std::vector<Tensor> vmap(const TensorFunction& function, const VmapOptions& options,
                         const std::vector<Tensor>& arguments, Location where);
}  // namespace detail

/// `predicate ? if_true(operands...) : if_false(operands...)`, without a graph break. Only the branch that is taken
/// runs. The two give the same dtypes and sizes, and write to nothing from outside. It can be differentiated.
template <class F>
auto cond(const Tensor& predicate, const F& if_true, const TensorFunction& if_false,
          const std::vector<Tensor>& operands = {}, Location where = Location::current()) {
  return detail::as_result_of<F>(detail::cond(predicate, if_true, if_false, operands, where), "cond", where);
}

/// `while (condition(carried...)) carried = body(carried...)`, without a graph break. The body keeps dtypes and sizes,
/// and writes to nothing from outside. Inside `compile` and `vmap` the loop has no derivative.
std::vector<Tensor> while_loop(const TensorFunction& condition, const TensorFunction& body, std::vector<Tensor> carried,
                               Location where = Location::current());

/// A function that does for a batch what `function` does for one example, as one graph.
template <class F>
auto vmap(F function, VmapOptions options = {}, Location where = Location::current()) {
  return [&]<class... Parameters>(std::tuple<Parameters...>* /*types*/) {
    return [function = TensorFunction(std::move(function)), options = std::move(options),
            where](const Parameters&... arguments) {
      return detail::as_result_of<F>(detail::vmap(function, options, {arguments...}, where), "vmap", where);
    };
  }(static_cast<decltype(detail::parameters_of(detail::Signature<F>()))*>(nullptr));
}

namespace autograd {

// As in `torch.autograd.functional`. With `create_graph` the results can be differentiated.

/// The function's results, and their derivatives in the direction `tangents`.
std::pair<variable_list, variable_list> jvp(const TensorFunction& function, const variable_list& inputs,
                                            const variable_list& tangents, bool create_graph = false,
                                            Location where = Location::current());

/// Element [i][j] has the sizes of result i, and then those of input j.
std::vector<variable_list> jacobian(const TensorFunction& function, const variable_list& inputs,
                                    bool create_graph = false, Location where = Location::current());
/// Of a function that gives one element. Element [i][j] has the sizes of input i, and then those of input j.
std::vector<variable_list> hessian(const TensorFunction& function, const variable_list& inputs,
                                   bool create_graph = false, Location where = Location::current());

/// The same for one input and one result.
template <std::derived_from<Tensor> T>
Tensor jacobian(const TensorFunction& function, const T& input, bool create_graph = false,
                Location where = Location::current()) {
  const std::vector<variable_list> blocks = jacobian(function, variable_list{input}, create_graph, where);
  detail::require_one_result("jacobian", blocks.size(), where);
  return blocks[0][0];
}
template <std::derived_from<Tensor> T>
Tensor hessian(const TensorFunction& function, const T& input, bool create_graph = false,
               Location where = Location::current()) {
  return hessian(function, variable_list{input}, create_graph, where).at(0).at(0);
}

struct GradcheckOptions {
  double eps = 1e-6;
  double atol = 1e-5;
  double rtol = 1e-3;
  /// Throw an Error that names the first wrong derivative, instead of giving false.
  bool raise_exception = true;
};

/// Holds the derivatives at each input that requires grad, which must be float64, against finite differences.
bool gradcheck(const TensorFunction& function, const variable_list& inputs, const GradcheckOptions& options = {},
               Location where = Location::current());

}  // namespace autograd
}  // namespace hagane
