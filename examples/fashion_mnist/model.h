#pragma once

#include <hagane/hagane.h>

#include "examples/fashion_mnist/dataset.h"

namespace fashion_mnist {

/// From images [batch, 1, 28, 28] to the logits of their classes.
inline hagane::nn::Sequential make_model() {
  namespace nn = hagane::nn;
  const nn::ConvOptions same_size = {.padding = 1, .bias = false};
  return nn::Sequential(nn::Conv2d(1, 16, 3, same_size), nn::BatchNorm2d(16), nn::ReLU(), nn::MaxPool2d(2),
                        nn::Conv2d(16, 32, 3, same_size), nn::BatchNorm2d(32), nn::ReLU(), nn::MaxPool2d(2),
                        nn::Flatten(), nn::Dropout(0.1), nn::Linear(32 * 7 * 7, 128), nn::ReLU(),
                        nn::Linear(128, kClasses));
}

}  // namespace fashion_mnist
