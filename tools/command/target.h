#pragma once

#include <optional>
#include <string_view>

#include "codegen/lower/gpu/target.h"

namespace hagane::command {

/// What `--target` names.
struct Target {
  enum class Kind : uint8_t {
    Cpu,
    Gpu,           // one of this machine's
    Architecture,  // a GPU that need not be there, as in sm_90
  };

  /// "cpu", "cuda", "cuda:1" or "cuda:sm_90"
  static std::optional<Target> parse(std::string_view text);

  int device() const { return kind == Kind::Gpu ? number : 0; }
  /// For an architecture, its largest common GPU, with cuBLASLt.
  codegen::gpu::Target gpu() const;

  Kind kind = Kind::Cpu;
  int number = 0;
};

}  // namespace hagane::command
