#pragma once

#include <hagane/amp.h>

#include "tests/frontend/checks.h"

/// A float16 step with accumulation and clipping, of which the third overflows. It is skipped, so the run has to end
/// where one without that batch does.
inline void check_overflow_is_skipped(bool compiled, hg::Device device) {
  const auto train = [&](const std::vector<double>& batches) {
    hg::manual_seed(1);
    hg::nn::Sequential model(hg::nn::Linear(4, 8), hg::nn::GELU(), hg::nn::Linear(8, 2));
    model.to(device);
    hg::optim::AdamW optimizer(model.parameters(), {.lr = 0.1});
    hg::GradScaler scaler(device, {.init_scale = 1024, .growth_interval = 3});
    const auto step = [&](Tensor x) {
      optimizer.zero_grad();
      for (const Tensor& half : x.chunk(2)) {
        const auto mixed = hg::autocast(device, DType::Float16);
        scaler.scale(hg::mse_loss(model(half), half.slice(1, 0, 2)) / 2).backward();
      }
      scaler.unscale_(optimizer);
      hg::optim::clip_grad_norm_(model.parameters(), 1.0);
      scaler.step(optimizer);
      scaler.update();
    };
    const auto compiled_step = hg::compile(step, {.fullgraph = true, .max_recompiles = 0});
    const Tensor x = hg::randn({6, 4}).to(device);
    Values scales;
    for (const double factor : batches) {
      compiled ? compiled_step(x * factor) : step(x * factor);
      scales.push_back(scaler.get_scale());
    }
    return std::tuple(scales, model.parameters()[0].detach(),
                      values(optimizer.state_dict().at("param_groups.0.steps")));
  };
  const auto [scales, weights, steps] = train({1, 2, 1e4, 1, 2, 1});
  CHECK(scales == Values{1024, 1024, 512, 512, 512, 1024});
  CHECK(steps == Values(4, 5));
  CHECK(close(weights, std::get<1>(train({1, 2, 1, 2, 1})), 1e-3));
}
