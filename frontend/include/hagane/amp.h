// Mixed precision, as in `torch.amp`.
#pragma once

#include <hagane/optim.h>

namespace hagane {

/// What `autocast` gives. It sets this thread's autocast state for one type of device for as long as it lives.
class [[nodiscard]] AutocastGuard {
 public:
  ~AutocastGuard();
  AutocastGuard(const AutocastGuard&) = delete;
  AutocastGuard& operator=(const AutocastGuard&) = delete;

 private:
  friend AutocastGuard autocast(Device device, std::optional<DType> dtype, bool enabled, Location where);
  AutocastGuard(Device::Type device, std::optional<DType> dtype);

  Device::Type device_;
  std::optional<DType> previous_;
};

/// While the result lives, ops on that type of device convert their operands by PyTorch's policy: matmuls,
/// convolutions and attention to `dtype`, and losses and the like to float32. `dtype` is bfloat16 or float16; by
/// default that of the autocast around this one, or else bfloat16 on the CPU and float16 on a GPU.
///
///   const auto mixed = autocast("cpu", DType::BFloat16);
AutocastGuard autocast(Device device, std::optional<DType> dtype = {}, bool enabled = true,
                       Location where = Location::current());

/// Whether it is on for this thread and that type of device, and what it converts matmuls to when it is.
bool is_autocast_enabled(Device device);
DType get_autocast_dtype(Device device);

struct GradScalerOptions {
  double init_scale = 65536;
  double growth_factor = 2;
  double backoff_factor = 0.5;
  int64_t growth_interval = 2000;
  /// Without it `scale`, `unscale_` and `update` do nothing, and `step` is the optimizer's.
  bool enabled = true;
};

/// Scales a loss up so that float16 gradients do not underflow. It never reads a value, so a compiled function can
/// hold a whole step.
class GradScaler {
 public:
  explicit GradScaler(Device device = {}, const GradScalerOptions& options = {}, Location where = Location::current());
  GradScaler(const GradScaler&) = delete;
  GradScaler(GradScaler&&) = default;
  GradScaler& operator=(const GradScaler&) = delete;
  ~GradScaler() = default;

  Tensor scale(const Tensor& loss, Location where = Location::current()) const;
  /// Divides the optimizer's gradients by the scale, and notes whether any is infinite or NaN. Once between updates.
  void unscale_(optim::Optimizer& optimizer, Location where = Location::current());
  /// Unscales, unless that has been done, and steps. After an overflow, parameters and state keep their values.
  void step(optim::Optimizer& optimizer, Location where = Location::current());
  /// Multiplies the scale by `backoff_factor` after an overflow, and by `growth_factor` after `growth_interval` steps
  /// without one; or sets it to `new_scale`.
  void update(const std::optional<Scalar>& new_scale = {}, Location where = Location::current());

  /// It reads a value: inside `compile` that is a graph break.
  double get_scale(Location where = Location::current()) const;

  /// The state's own tensors, "scale" and "growth_tracker"; none if it is not enabled.
  StateDict state_dict() const;
  void load_state_dict(const StateDict& state, Location where = Location::current());

 private:
  GradScalerOptions options_;
  Tensor scale_;
  Tensor growth_tracker_;
  Tensor overflowed_;  // one flag for each optimizer
  std::vector<const void*> optimizers_;
  Setting unscaled_{"the set of optimizers that a GradScaler has unscaled"};
  Setting stepped_{"the set of optimizers that a GradScaler has stepped"};
};

}  // namespace hagane
