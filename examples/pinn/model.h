// A physics-informed network for the heat equation, and its training step. twin.py is its twin in PyTorch.
//
//   du/dt = kDiffusivity * d²u/dx²  for x and t in [0, 1],  u(x, 0) = sin(pi x),  u(0, t) = u(1, t) = 0
#pragma once

#include <hagane/hagane.h>

namespace pinn {

namespace hg = hagane;

inline constexpr double kDiffusivity = 0.1;
inline constexpr double kLearningRate = 5e-3;
inline constexpr int64_t kWidth = 32;
inline constexpr int64_t kInnerPoints = 1024;
inline constexpr int64_t kEdgePoints = 64;  // on each of three edges

/// From points [n, 2], each an x and a t, to u [n, 1].
hg::nn::Sequential make_network();

/// What the network has to find, at such points. Training sees it only on the edges.
hg::Tensor known_solution(const hg::Tensor& points);

/// Draws points, holds the network against the equation and its conditions there, and updates it. Gives the loss.
hg::Tensor train_step(hg::nn::Sequential& network, hg::optim::Optimizer& optimizer);

/// `train_step` as one program.
inline auto compile_step(hg::nn::Sequential& network, hg::optim::Optimizer& optimizer) {
  return hg::compile([&] { return train_step(network, optimizer); }, {.fullgraph = true});
}

}  // namespace pinn
