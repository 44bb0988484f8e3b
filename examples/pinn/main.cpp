// Solves the heat equation with a network that is trained on the equation itself.
#include <fmt/format.h>

#include <cmath>

#include "examples/pinn/model.h"

namespace hg = hagane;

int main() {
  constexpr int kSteps = 6000;
  hg::nn::Sequential network = pinn::make_network();
  hg::optim::Adam optimizer(network.parameters());
  const auto step = pinn::compile_step(network, optimizer);
  for (int i = 0; i < kSteps; ++i) {
    if (i % 100 == 0) optimizer.set_lr(pinn::kLearningRate * std::pow(0.02, static_cast<double>(i) / kSteps));
    const hg::Tensor loss = step();
    if (i % 1000 == 0) fmt::print("step {:4}  loss {:.2e}\n", i, loss.item<double>());
  }

  const hg::Tensor line = hg::linspace(0, 1, 101);
  const hg::Tensor grid = hg::stack({line.expand({101, 101}), line.unsqueeze(1).expand({101, 101})}, 2).view({-1, 2});
  const hg::Tensor error = abs(network(grid) - pinn::known_solution(grid)).max();
  fmt::print("largest error {:.2e}\ncompiles {}\n", error.item<double>(), step.compile_count());
}
