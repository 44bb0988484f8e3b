#include <hagane/amp.h>
#include <hagane/autograd.h>
#include <hagane/ops.h>

#include <algorithm>
#include <cmath>

#include "frontend/dispatch.h"
#include "frontend/distributed/shards.h"
#include "frontend/nn/state.h"

namespace hagane {
namespace {

using detail::fail;
using detail::OpScope;

/// Each has a bit of a Setting.
constexpr int64_t kMaxOptimizers = 63;

int64_t number_among(std::vector<const void*>& optimizers, const optim::Optimizer& optimizer) {
  const int64_t number = std::ranges::find(optimizers, &optimizer) - optimizers.begin();
  if (number == kMaxOptimizers) fail("a GradScaler serves at most {} optimizers", kMaxOptimizers);
  if (number == std::ssize(optimizers)) optimizers.push_back(&optimizer);
  return number;
}

bool has(const Setting& set, int64_t number) { return (set.get() >> number & 1) != 0; }
void insert(Setting& set, int64_t number) { set.set(set.get() | int64_t{1} << number); }

void require_scale(double scale) {
  if (!std::isfinite(static_cast<float>(scale)) || scale <= 0)
    fail("the scale must be a finite float32 above 0, not {}", scale);
}

}  // namespace

GradScaler::GradScaler(Device device, const GradScalerOptions& options, Location where) : options_(options) {
  const OpScope scope("GradScaler", where);
  if (!options.enabled) return;
  require_scale(options.init_scale);
  if (std::isnan(options.growth_factor) || options.growth_factor <= 1)
    fail("growth_factor must be above 1, not {}", options.growth_factor);
  if (std::isnan(options.backoff_factor) || options.backoff_factor <= 0 || options.backoff_factor >= 1)
    fail("backoff_factor must be between 0 and 1, not {}", options.backoff_factor);
  if (options.growth_interval < 1) fail("growth_interval must be 1 or more, not {}", options.growth_interval);
  scale_ = full({}, options.init_scale, {DType::Float32, device});
  growth_tracker_ = zeros({}, {DType::Int64, device});
  overflowed_ = zeros({kMaxOptimizers}, {DType::Bool, device});
}

Tensor GradScaler::scale(const Tensor& loss, Location where) const {
  const OpScope scope("scale", where);
  return options_.enabled ? loss * scale_.to(loss.device()) : loss;
}

void GradScaler::unscale_(optim::Optimizer& optimizer, Location where) {
  if (!options_.enabled) return;
  const OpScope scope("unscale_", where);
  const NoGradGuard no_grad;
  const int64_t number = number_among(optimizers_, optimizer);
  if (has(unscaled_, number)) fail("this optimizer's gradients have been unscaled since the last update()");
  synchronize();  // a failed pass has to throw before the optimizer counts as unscaled
  const std::vector<Tensor> gradients = optimizer.gradients();
  if (gradients.empty()) fail("none of the optimizer's parameters has a gradient");
  for (const Tensor& grad : gradients) {
    if (grad.dtype() == DType::Float16)
      fail("cannot unscale the gradient {}: keep parameters in float32, and use autocast", detail::describe(grad));
  }

  const Tensor inverse = reciprocal(scale_.to(DType::Float64)).to(DType::Float32);
  std::vector<Tensor> flags;
  for (const Tensor& grad : gradients) {
    grad *= inverse.to(grad.device());
    flags.push_back(any(~isfinite(grad)).to(scale_.device()));
  }
  std::vector<Tensor> owners;
  for (const auto& group : optimizer.groups_)
    std::ranges::copy_if(group.parameters, std::back_inserter(owners),
                         [](const Tensor& it) { return it.grad().defined(); });
  overflowed_[number] = any(detail::stack_across_shards(flags, owners));
  insert(unscaled_, number);
}

void GradScaler::step(optim::Optimizer& optimizer, Location where) {
  if (!options_.enabled) return optimizer.step(where);
  const OpScope scope("step", where);
  const int64_t number = number_among(optimizers_, optimizer);
  if (has(stepped_, number)) fail("this optimizer has been stepped since the last update()");
  if (!has(unscaled_, number)) unscale_(optimizer);
  optimizer.step_unless(overflowed_[number]);
  insert(stepped_, number);
}

void GradScaler::update(const std::optional<Scalar>& new_scale, Location where) {
  if (!options_.enabled) return;
  const OpScope scope("update", where);
  if (new_scale) {
    if (const auto known = detail::known_value(*new_scale)) require_scale(known->cast(DType::Float64).real());
    scale_.fill_(*new_scale);
  } else {
    std::vector<Tensor> flags;
    for (int64_t number = 0; number < kMaxOptimizers; ++number) {
      if (has(unscaled_, number)) flags.push_back(overflowed_[number]);
    }
    if (flags.empty()) fail("there has been no step() or unscale_() since the last update()");
    const Tensor overflowed = any(stack(flags));
    const Tensor successes = growth_tracker_ + 1;
    const Tensor is_due = successes >= options_.growth_interval;
    const auto times = [&](double factor) { return (scale_.to(DType::Float64) * factor).to(DType::Float32); };
    const Tensor grown = times(options_.growth_factor);
    const Tensor after_success = hagane::where(is_due & isfinite(grown), grown, scale_);
    scale_.copy_(hagane::where(overflowed, times(options_.backoff_factor), after_success));
    growth_tracker_.copy_(hagane::where(overflowed | is_due, 0, successes));
  }
  unscaled_.set(0);
  stepped_.set(0);
}

double GradScaler::get_scale(Location where) const {
  const OpScope scope("get_scale", where);
  return options_.enabled ? scale_.item<double>() : 1;
}

StateDict GradScaler::state_dict() const {
  return options_.enabled ? StateDict{{"scale", scale_}, {"growth_tracker", growth_tracker_}} : StateDict();
}

void GradScaler::load_state_dict(const StateDict& state, Location where) {
  const OpScope scope("load_state_dict", where);
  detail::load_state(state_dict(), state, true);
  unscaled_.set(0);
  stepped_.set(0);
}

}  // namespace hagane
