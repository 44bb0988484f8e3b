#pragma once

#include <hagane/amp.h>

#include <variant>

namespace hagane::detail {

/// What Hagane honours of a DeepSpeed configuration, with DeepSpeed's defaults.
struct DeepSpeedConfig {
  struct Adam {
    optim::AdamOptions options;
    bool decouples_decay;
  };

  int stage = 0;
  bool overlaps = true;
  std::optional<DType> dtype;
  GradScalerOptions scaler = {.enabled = false};
  bool has_fixed_scale = false;
  double max_norm = 0;  // none if 0
  int64_t micro_batch = 0;
  int64_t accumulation = 0;
  std::variant<std::monostate, Adam, optim::SGDOptions> optimizer;
};

/// Throws an Error that names the key of a bad value, or else all keys that it has no use for. It needs an OpScope.
DeepSpeedConfig read_deepspeed_config(const std::string& path, int ranks);

}  // namespace hagane::detail
