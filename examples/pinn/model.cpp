#include "examples/pinn/model.h"

#include <numbers>

namespace pinn {
namespace {

namespace nn = hg::nn;
using hg::Tensor;
using std::numbers::pi;

/// Each row of `values` depends on its own point alone, so the gradient of their sum holds the derivatives of each.
Tensor derivatives(const Tensor& values, const Tensor& points) {
  return hg::autograd::grad({values.sum()}, {points}, {.create_graph = true})[0];
}

Tensor residual(nn::Sequential& network, const Tensor& points) {
  const Tensor first = derivatives(network(points), points);
  const Tensor second = derivatives(first.select(1, 0), points);
  return first.select(1, 1) - kDiffusivity * second.select(1, 0);
}

Tensor edge_points() {
  const Tensor along = hg::rand({kEdgePoints});
  const Tensor zero = zeros_like(along);
  return hg::stack({hg::cat({along, zero, zero + 1}), hg::cat({zero, along, along})}, 1);
}

}  // namespace

nn::Sequential make_network() {
  return nn::Sequential(nn::Linear(2, kWidth), nn::Tanh(), nn::Linear(kWidth, kWidth), nn::Tanh(),
                        nn::Linear(kWidth, kWidth), nn::Tanh(), nn::Linear(kWidth, 1));
}

Tensor known_solution(const Tensor& points) {
  return sin(pi * points.narrow(1, 0, 1)) * exp(-kDiffusivity * pi * pi * points.narrow(1, 1, 1));
}

Tensor train_step(nn::Sequential& network, hg::optim::Optimizer& optimizer) {
  optimizer.zero_grad();
  const Tensor edges = edge_points();
  const Tensor loss = residual(network, hg::rand({kInnerPoints, 2}).requires_grad_()).square().mean() +
                      mse_loss(network(edges), known_solution(edges));
  loss.backward();
  optimizer.step();
  return loss.detach();
}

}  // namespace pinn
