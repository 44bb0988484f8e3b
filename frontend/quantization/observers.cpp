#include <hagane/ops.h>
#include <hagane/quantization.h>

#include <cmath>

#include "frontend/ops/promotion.h"
#include "frontend/quantization/rounding.h"

namespace hagane::quantization {

using namespace detail;

MinMaxObserver::MinMaxObserver(Location where) {
  const OpScope scope("MinMaxObserver", where);
  min_val = register_buffer("min_val", full({}, HUGE_VAL));
  max_val = register_buffer("max_val", full({}, -HUGE_VAL));
}

std::tuple<Tensor, Tensor> MinMaxObserver::calculate_qparams(Location where) const {
  const OpScope scope("calculate_qparams", where);
  const Tensor low = clamp_max(min_val, 0);
  const Tensor scale = clamp_min((clamp_min(max_val, 0) - low) / 255, kLeastScale);
  return {hagane::where(min_val > max_val, 1, scale), cast(clamp(round(-low / scale), 0, 255), DType::Int32)};
}

Tensor MinMaxObserver::forward(const Tensor& input) {
  const OpScope scope("observer", call_site());
  require_floats(input);
  if (input.numel() == 0) return input;
  const Tensor x = input.detach();
  const auto [low, high] = range_after(cast(x.min(), DType::Float32), cast(x.max(), DType::Float32));
  min_val.copy_(low);
  max_val.copy_(high);
  return input;
}

std::tuple<Tensor, Tensor> MinMaxObserver::range_after(const Tensor& low, const Tensor& high) const {
  return {minimum(min_val, low), maximum(max_val, high)};
}

MovingAverageMinMaxObserver::MovingAverageMinMaxObserver(double averaging_constant, Location where)
    : MinMaxObserver(where), averaging_constant_(averaging_constant) {
  const OpScope scope("MovingAverageMinMaxObserver", where);
  if (!(averaging_constant >= 0 && averaging_constant <= 1))
    fail("the averaging constant must be between 0 and 1, not {}", averaging_constant);
}

std::tuple<Tensor, Tensor> MovingAverageMinMaxObserver::range_after(const Tensor& low, const Tensor& high) const {
  const Tensor is_first = min_val > max_val;
  return {where(is_first, low, min_val + averaging_constant_ * (low - min_val)),
          where(is_first, high, max_val + averaging_constant_ * (high - max_val))};
}

}  // namespace hagane::quantization
