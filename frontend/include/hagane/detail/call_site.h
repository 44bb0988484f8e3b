// How the line from which a layer is called reaches the ops within it.
#pragma once

#include <hagane/size.h>

#include <type_traits>
#include <utility>

namespace hagane::detail {

/// Notes, while it lives, the line from which this thread's innermost layer was called.
class CallSite {
 public:
  explicit CallSite(Location where);
  ~CallSite();
  CallSite(const CallSite&) = delete;
  CallSite& operator=(const CallSite&) = delete;

  static Location current();

 private:
  Location outer_;
};

/// The base of whatever is called with a Location last, maybe after options that can be left out.
struct TakesCallSite {};

template <class F>
concept CalledWithSite = std::derived_from<std::remove_cvref_t<F>, TakesCallSite>;

/// Calls the function on behalf of the user's line. A plain call would blame the header that makes it.
template <class F, class... Arguments>
decltype(auto) call_from([[maybe_unused]] Location where, F&& function, Arguments&&... arguments) {
  if constexpr (CalledWithSite<F>) {
    if constexpr (requires { function(arguments..., where); }) {
      return function(arguments..., where);
    } else if constexpr (requires { function(arguments..., {}, where); }) {
      return function(arguments..., {}, where);
    } else {
      return function(arguments...);
    }
  } else {
    return std::forward<F>(function)(std::forward<Arguments>(arguments)...);
  }
}

}  // namespace hagane::detail
