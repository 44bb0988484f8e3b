#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

namespace hagane::runtime::cuda {

using Result = int;
inline constexpr Result kSuccess = 0;

/// A function of a Library. A call that does not succeed goes to `report`, which throws.
template <class Signature, auto report>
struct CheckedFunction;

template <class... Parameters, auto report>
struct CheckedFunction<Result(Parameters...), report> {
  const char* name;
  Result (*unchecked)(Parameters...) = nullptr;

  void operator()(Parameters... arguments) const {
    if (const Result result = unchecked(arguments...); result != kSuccess) report(name, result);
  }
};

/// One of NVIDIA's shared libraries, which are opened on first use so that one build works with and without them.
/// It is never closed.
class Library {
 public:
  /// Opens the file that the environment's `variable` names. If that is not set, it takes one of `files` that the
  /// process has loaded already, as PyTorch does its own, or else looks in CUDA_HOME, where the loader looks, and in
  /// /usr/local/cuda. An Error says what is missing, by its `title`.
  Library(std::string_view title, const char* variable, std::initializer_list<const char*> files);

  /// It is an Error if the library lacks it.
  template <class Function>
  void bind(Function*& function, const char* name) const {
    function = reinterpret_cast<Function*>(find(name));
  }

  /// With links resolved, so that it usually ends in the whole version.
  std::string path() const;

 private:
  void* find(const char* name) const;

  std::string_view title_;
  void* handle_ = nullptr;
};

}  // namespace hagane::runtime::cuda
