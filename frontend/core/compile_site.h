#pragma once

#include <hagane/tensor.h>

namespace hagane::detail {

/// Where the function that this thread is running was compiled, or null. `compile` itself calls a module that it is
/// given, so the ops of a built-in layer have no line of the user's but that one.
inline constinit thread_local const Location* compile_site = nullptr;

}  // namespace hagane::detail
