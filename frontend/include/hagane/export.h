// Static programs: one graph with its weights, which is saved to one file and runs without the code that made it.
#pragma once

#include <hagane/detail/call_site.h>
#include <hagane/detail/flatten.h>
#include <hagane/error.h>
#include <hagane/files.h>

#include <iosfwd>

namespace hagane {

/// A dimension of an input that may change from call to call. A negative `dim` counts from the end.
struct ExportDim {
  int argument;
  int64_t dim;
  /// Dimensions of one name are equal in every call. If it is empty, the dimension is named after its input.
  std::string name = {};
  int64_t min = 0;
  int64_t max = INT64_MAX;
  /// If the function works at the example's size alone, the dimension is fixed at that, which is otherwise an error.
  bool may_be_fixed = false;
};

struct ExportOptions {
  /// By default `input` and `output`, numbered from 0 if there are several.
  std::vector<std::string> input_names = {};
  std::vector<std::string> output_names = {};
  /// Names for the tensors that the function captures. A module's are those of its `state_dict()`.
  StateDict weight_names = {};
};

/// How a program is compiled for this CPU.
struct ProgramOptions {
  /// Fold and pack the weights once, which may change the last bits of a result.
  bool freezing = true;
  /// If it is positive, how long to search for faster schedules. `save` keeps those that win.
  double tuning_seconds = 0;
  /// Schedules that tuning has found, and where a search adds its own.
  std::string tuning_file = {};
};

struct SaveOptions {
  /// Also save the machine code for this CPU, which spares a trusting loader the compile.
  bool kernels = false;
};

struct LoadOptions {
  /// Run the file's kernels, if it has any. They are native code, so this trusts the file as one would a library.
  bool trusted = false;
};

namespace detail {
struct ProgramState;
}

/// Copies share their weights and their code. Any number of threads may call one at once, unless it writes to weights.
class ExportedProgram {
 public:
  /// Checks the inputs against the types and the constraints. The first call compiles.
  std::vector<Tensor> operator()(const std::vector<Tensor>& inputs, Location where = Location::current()) const;

  std::vector<std::string> input_names() const;
  std::vector<std::string> output_names() const;
  /// Copies of them.
  StateDict weights() const;
  /// "1 <= batch"
  std::vector<std::string> constraints() const;

  /// The same program, compiled now and in this way.
  ExportedProgram compiled(const ProgramOptions& options = {}, Location where = Location::current()) const;
  /// The file appears whole or not at all.
  void save(const std::string& path, const SaveOptions& options = {}, Location where = Location::current()) const;

 private:
  friend struct detail::ProgramState;
  explicit ExportedProgram(std::shared_ptr<detail::ProgramState> state) : state_(std::move(state)) {}

  std::shared_ptr<detail::ProgramState> state_;
};

/// The graph in the text form, with the weights and the constraints as comments.
std::string to_string(const ExportedProgram& program);
std::ostream& operator<<(std::ostream& stream, const ExportedProgram& program);

/// Checks the whole file, and maps its weights into memory.
ExportedProgram load_program(const std::string& path, const LoadOptions& options = {},
                             Location where = Location::current());

namespace detail {

using FlatFunction = std::function<std::vector<Tensor>(const std::vector<Tensor>&)>;

ExportedProgram export_function(const FlatFunction& function, const std::vector<Tensor>& examples,
                                const std::vector<ExportDim>& dynamic_dims, const ExportOptions& options,
                                Location where);

template <class T>
void gather_results(const T& result, std::vector<Tensor>& tensors) {
  if constexpr (std::derived_from<T, Tensor>) {
    tensors.push_back(result);
  } else if constexpr (Vector<T>) {
    for (const auto& element : result) gather_results(element, tensors);
  } else {
    static_assert(TupleLike<T>, "an exported function gives tensors, or vectors and tuples of them");
    std::apply([&](const auto&... elements) { (gather_results(elements, tensors), ...); }, result);
  }
}

template <class F, size_t... kIndex>
constexpr bool takes_tensors(std::index_sequence<kIndex...> /*indices*/) {
  return requires(F& function, const Tensor* inputs) { function(inputs[kIndex]...); };
}

/// Calls the function with the inputs one by one, if it takes their number and that is from kLeast to kMost.
template <size_t kLeast, size_t kMost, class F>
void call_spread(F& function, const std::vector<Tensor>& inputs, std::vector<Tensor>& results, Location where) {
  if constexpr (takes_tensors<F>(std::make_index_sequence<kLeast>())) {
    if (inputs.size() == kLeast) {
      return [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
        gather_results(call_from(where, function, inputs[kIndex]...), results);
      }(std::make_index_sequence<kLeast>());
    }
  }
  if constexpr (kLeast < kMost) {
    call_spread<kLeast + 1, kMost>(function, inputs, results, where);
  } else {
    throw Error("export_program: the function cannot be called with " + std::to_string(inputs.size()) + " tensors");
  }
}

/// A generic function is tried only with as many tensors as there are, if that is known.
template <size_t kLeast, size_t kMost, class F>
constexpr bool takes_vector() {
  if constexpr (kLeast == kMost) {
    return !takes_tensors<F>(std::make_index_sequence<kLeast>());
  } else {
    return std::is_invocable_v<F&, const std::vector<Tensor>&>;
  }
}

template <class F>
ExportOptions with_weight_names(ExportOptions options, const F& function) {
  if constexpr (requires { function.state_dict(); }) options.weight_names.merge(function.state_dict());
  return options;
}

template <size_t kLeast, size_t kMost, class F>
ExportedProgram export_callable(F& function, const std::vector<Tensor>& examples,
                                const std::vector<ExportDim>& dynamic_dims, const ExportOptions& options,
                                Location where) {
  if constexpr (requires { typename F::element_type; }) {
    return export_callable<kLeast, kMost>(*function, examples, dynamic_dims, options, where);
  } else {
    const auto flat = [&](const std::vector<Tensor>& inputs) {
      std::vector<Tensor> results;
      if constexpr (takes_vector<kLeast, kMost, F>()) {
        gather_results(call_from(where, function, inputs), results);
      } else {
        call_spread<kLeast, kMost>(function, inputs, results, where);
      }
      return results;
    };
    return export_function(flat, examples, dynamic_dims, with_weight_names(options, function), where);
  }
}

}  // namespace detail

/// Traces a callable or a module once, without gradients, and copies the tensors that it captured as the weights. A
/// graph break is an error. The function takes one tensor for each example, or a vector of them all.
template <class F, size_t kCount>
ExportedProgram export_program(F&& function, const Tensor (&examples)[kCount],
                               const std::vector<ExportDim>& dynamic_dims = {}, const ExportOptions& options = {},
                               Location where = Location::current()) {
  return detail::export_callable<kCount, kCount>(function, {examples, examples + kCount}, dynamic_dims, options, where);
}

/// For a number of examples that is known only at run time. The function takes the vector, or up to 8 tensors.
template <class F>
ExportedProgram export_program(F&& function, const std::vector<Tensor>& examples,
                               const std::vector<ExportDim>& dynamic_dims = {}, const ExportOptions& options = {},
                               Location where = Location::current()) {
  return detail::export_callable<0, 8>(function, examples, dynamic_dims, options, where);
}

}  // namespace hagane
