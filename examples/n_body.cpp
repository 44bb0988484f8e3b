// A cluster of stars. Only their energy is written down: the forces are its gradient.
#include <fmt/format.h>
#include <hagane/hagane.h>

#include <cmath>

namespace {

namespace hg = hagane;
using hg::Tensor;

constexpr int64_t kStars = 256;
constexpr double kMass = 1.0 / kStars;
constexpr double kSoftening = 0.1;  // keeps the force between two close stars finite
constexpr double kTimeStep = 0.002;
constexpr int kSteps = 2000;

Tensor potential_energy(const Tensor& positions) {
  const Tensor squared_distances = (positions.unsqueeze(2) - positions.unsqueeze(1)).square().sum(0);
  return -kMass * kMass * rsqrt(squared_distances + kSoftening * kSoftening).triu(1).sum();
}

Tensor forces(const Tensor& positions) {
  const Tensor at = positions.detach().requires_grad_();
  return -hg::autograd::grad({potential_energy(at)}, {at})[0];
}

}  // namespace

int main() {
  const Tensor positions = hg::randn({3, kStars}, hg::DType::Float64) * 0.5;
  const Tensor velocities = hg::randn({3, kStars}, hg::DType::Float64) * 0.2;

  const auto leapfrog = hg::compile(
      [&] {
        positions.add_(velocities * (kTimeStep / 2));
        velocities.add_(forces(positions) * (kTimeStep / kMass));
        positions.add_(velocities * (kTimeStep / 2));
      },
      {.fullgraph = true});
  const auto energies = [&] {
    return std::pair(kMass / 2 * velocities.square().sum().item<double>(), potential_energy(positions).item<double>());
  };

  const double initial = energies().first + energies().second;
  double drift = 0;
  for (int step = 0; step <= kSteps; ++step) {
    if (step % 200 == 0) {
      const auto [kinetic, potential] = energies();
      fmt::print("time {:.1f}  kinetic {:.6f}  potential {:.6f}  total {:.8f}\n", step * kTimeStep, kinetic, potential,
                 kinetic + potential);
      drift = std::max(drift, std::abs((kinetic + potential) / initial - 1));
    }
    leapfrog();
  }
  fmt::print("largest relative drift {:.1e}\n", drift);
}
