// Small models for the tests of quantisation.
#pragma once

#include <hagane/quantization.h>

#include "tests/frontend/checks.h"

/// In eval mode, with batch norms that are far from doing nothing. It takes [n, 3, 8, 8].
inline hg::nn::Sequential small_convnet() {
  namespace nn = hg::nn;
  hg::manual_seed(1);
  nn::Sequential model(nn::Conv2d(3, 8, 3, {.padding = 1}), nn::BatchNorm2d(8), nn::ReLU(), nn::MaxPool2d(2),
                       nn::Conv2d(8, 8, {3, 1}, {.padding = {1, 0}, .groups = 2, .bias = false}), nn::Flatten(),
                       nn::Dropout(0.1), nn::Linear(128, 16), nn::BatchNorm1d(16), nn::Tanh(), nn::Linear(16, 5));
  for (const auto& [name, tensor] : model.state_dict()) {
    if (!name.starts_with("1.") && !name.starts_with("8.")) continue;
    if (name.ends_with("var")) tensor.uniform_(0.1, 0.5);
    if (name.ends_with("mean") || name.ends_with("weight") || name.ends_with("bias")) tensor.uniform_(-0.8, 0.8);
  }
  model.eval();
  return model;
}

/// The size of the difference, against that of `expected`.
inline double relative_error(const Tensor& actual, const Tensor& expected) {
  REQUIRE(actual.sizes() == expected.sizes());
  const Values left = values(actual);
  const Values right = values(expected);
  double difference = 0;
  double size = 0;
  for (size_t i = 0; i < left.size(); ++i) {
    difference += (left[i] - right[i]) * (left[i] - right[i]);
    size += right[i] * right[i];
  }
  return std::sqrt(difference / size);
}
