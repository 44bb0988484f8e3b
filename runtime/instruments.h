// What the compiler leaves with a Program for the tools that look inside it.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "runtime/call.h"
#include "runtime/cuda/driver.h"
#include "runtime/recording.h"

namespace hagane::runtime {

/// A kernel in the user's terms, at some values of the symbols.
struct KernelLabel {
  std::string name;    // "linear+gelu"
  std::string shapes;  // "f32[8, 4], f32[4, 2] -> f32[8, 2]"
  std::string source;  // "model.cpp:12,14"
  ir::Origin origin;   // of the op that does most of its work
  double operations = 0;
  double bytes = 0;
};

/// One call of a Program. Only a GPU's is given an arena and a stream.
struct WatchedCall {
  Arguments arguments;
  void* arena = nullptr;
  cuda::StreamHandle stream = nullptr;
};

struct Instruments {
  using Wrapper = std::function<void(const WatchedCall& watched, const std::function<void()>& call)>;

  /// Takes a `Step::kernel`. It may outlive the Program.
  std::function<KernelLabel(int kernel, std::span<const int64_t> symbols)> label;
  /// If it is set, it stands around each call.
  Wrapper around;
};

/// Whether a call has to take the slow way.
inline bool is_watched(const std::shared_ptr<const Instruments>& instruments) {
  return instruments && (instruments->around || is_recording());
}

}  // namespace hagane::runtime
