#pragma once

#include <hagane/detail/flatten.h>

#include <span>
#include <typeinfo>

namespace hagane {

namespace nn {
class Module;
}

enum class Mode : uint8_t {
  Default,         ///< Schedules come from heuristics, and nothing is measured.
  ReduceOverhead,  ///< The same code, but the worker threads stay awake between calls, and a GPU replays a graph.
  MaxAutotune,     ///< The first call times candidate schedules, and keeps those that win in the tuning file.
};

/// A dimension of the tensors in one argument. Arguments count from 0; a negative `dim` counts from the end.
struct DynamicDim {
  int argument;
  int64_t dim;
};

struct CompileOptions {
  Mode mode = Mode::Default;
  /// Throw instead of running lazily, at a graph break or past `max_recompiles`.
  bool fullgraph = false;
  /// Make every dimension of every argument dynamic from the first compile.
  bool dynamic = false;
  /// Dimensions that are dynamic from the first compile. Others become so when they change.
  std::vector<DynamicDim> dynamic_dims = {};
  /// How often the function may be traced again. Past that, calls that fail every guard run lazily.
  int max_recompiles = 8;
  /// Throw instead of running lazily past `max_recompiles`.
  bool throw_past_limit = false;
  /// A folder for the IR of every stage. If empty, HAGANE_DUMP is used.
  std::string dump = {};
  /// Schedules that tuning has found. Every mode reads it, and MaxAutotune adds to it. If empty, MaxAutotune uses the
  /// one in the cache folder and the other modes use none.
  std::string tuning_file = {};
  /// How long MaxAutotune may search for each program. With 0, it takes from 2 to 15 seconds by the time of a call.
  double tuning_seconds = 0;
  /// Hold every call against the interpreter and against a new trace, as HAGANE_VERIFY=1 does for all functions.
  bool verify = false;
  /// The most bytes that a call may allocate, with its backward pass. Values are computed again until it fits.
  std::optional<int64_t> memory_budget = {};
};

/// How many programs this process has compiled: forward and backward, for `compile` and for uncompiled code.
int64_t compile_count();

template <class F>
class Compiled;

namespace detail {

class Function;

/// Runs the user's callable on flat arguments.
struct Body {
  void* callable;
  void (*run)(void* callable, Items& arguments, Items& results);
  const std::type_info* signature;
};

/// The part of a compiled function that does not depend on its type.
class CompiledBase {
 public:
  /// What was compiled: graphs, kernels, guards, recompiles with their reasons, compile time and peak memory.
  std::string explain() const;
  /// How many traces of this function have been compiled.
  int64_t compile_count() const;

 protected:
  CompiledBase(CompileOptions options, Location where);
  Items call(const Body& body, std::span<const Argument> arguments) const;

 private:
  std::shared_ptr<Function> function_;
};

template <class Result, class... Parameters>
std::tuple<std::decay_t<Parameters>...> parameters_of(const std::function<Result(Parameters...)>&);

/// The parameter types of F if it has one signature, so that `f(x, 3)` can give a Size; otherwise Arguments.
template <class F, class... Arguments>
struct ParametersOf {
  using Type = std::tuple<std::decay_t<Arguments>...>;
};
template <class F, class... Arguments>
  requires(std::tuple_size_v<decltype(parameters_of(std::function(std::declval<F>())))> == sizeof...(Arguments))
struct ParametersOf<F, Arguments...> {
  using Type = decltype(parameters_of(std::function(std::declval<F>())));
};

template <class F>
Compiled<F> make_compiled(F function, CompileOptions options, Location where) {
  return {std::move(function), std::move(options), where};
}

}  // namespace detail

/// What `compile` gives. Copies share their programs, and any number of threads may call it at once.
template <class F>
class Compiled : public detail::CompiledBase {
 public:
  template <class... Arguments>
  auto operator()(const Arguments&... arguments) const {
    using Parameters = typename detail::ParametersOf<F, Arguments...>::Type;
    return Caller<Parameters>::call(*this, arguments...);
  }

 private:
  friend Compiled detail::make_compiled<F>(F function, CompileOptions options, Location where);

  Compiled(F function, CompileOptions options, Location where)
      : CompiledBase(std::move(options), where), callable_(std::make_shared<F>(std::move(function))) {}

  template <class Tuple>
  struct Caller;

  template <class... Parameters>
  struct Caller<std::tuple<Parameters...>> {
    using Result = std::decay_t<std::invoke_result_t<F&, Parameters&...>>;

    static void run(void* callable, detail::Items& arguments, detail::Items& results) {
      detail::Item* next = arguments.data();
      auto parameters = detail::unflatten_value<std::tuple<Parameters...>>(next);
      if constexpr (std::is_void_v<Result>) {
        std::apply(*static_cast<F*>(callable), parameters);
      } else {
        detail::flatten_value(std::apply(*static_cast<F*>(callable), parameters),
                              [&]<class T>(const T& leaf) { results.emplace_back(std::in_place_type<T>, leaf); });
      }
    }

    static Result call(const Compiled& self, const Parameters&... parameters) {
      std::vector<detail::Argument, detail::Recycling<detail::Argument>> arguments;
      arguments.reserve(sizeof...(Parameters));
      int position = 0;
      [[maybe_unused]] const auto borrow = [&]<class T>(const T& leaf) {
        if constexpr (detail::Traceable<T>) {
          arguments.push_back({&leaf, position});
        } else {
          arguments.push_back({leaf, position});
        }
      };
      ((detail::flatten_value(parameters, borrow), ++position), ...);
      detail::Items results = self.CompiledBase::call({self.callable_.get(), run, &typeid(Caller)}, arguments);
      if constexpr (!std::is_void_v<Result>) {
        detail::Item* next = results.data();
        return detail::unflatten_value<Result>(next);
      }
    }
  };

  std::shared_ptr<F> callable_;
};

/// Compiles a callable or a module. The first call traces it; later ones check guards and run the program.
///
/// Captured tensors are read at every call, but captured C++ values only while tracing. A module given by reference
/// must outlive the result.
template <class F>
auto compile(F&& function, CompileOptions options = {}, Location where = Location::current()) {
  using Plain = std::decay_t<F>;
  if constexpr (requires { requires std::is_base_of_v<nn::Module, typename Plain::element_type>; }) {
    return compile([module = std::forward<F>(function)](const auto&... arguments) { return (*module)(arguments...); },
                   std::move(options), where);
  } else if constexpr (std::is_base_of_v<nn::Module, Plain> && std::is_lvalue_reference_v<F>) {
    return compile([&function](const auto&... arguments) { return function(arguments...); }, std::move(options), where);
  } else {
    return detail::make_compiled<Plain>(std::forward<F>(function), std::move(options), where);
  }
}

}  // namespace hagane
