// `make test-large` has these shapes at 100,000 ops.

#include "tests/frontend/large_graphs.h"

#include <numeric>

#include "tests/frontend/checks.h"
#include "tests/support/small_stack.h"

namespace large_graphs {
namespace {

using hg::testing::on_small_stack;

/// How fast the loss changes when all inputs grow in proportion.
double slope_by_differences(const Shape& shape, const Tensors& inputs, int steps) {
  constexpr double kStep = 1e-6;
  const hg::NoGradGuard untaped;
  const auto loss_at = [&](double factor) {
    Tensors scaled;
    for (const Tensor& input : inputs) {
      Values elements = values(input);
      for (double& element : elements) element *= factor;
      scaled.push_back(hg::tensor(elements, input.sizes()));
    }
    return loss_of(shape.run(scaled, steps)).item<double>();
  };
  return (loss_at(1 + kStep) - loss_at(1 - kStep)) / (2 * kStep);
}

double slope_by_gradients(const Shape& shape, int steps, Way way) {
  const Tensors inputs = shape.inputs(steps, DType::Float64);
  differentiate(shape, inputs, steps, way);
  double slope = 0;
  for (const Tensor& input : inputs) {
    const Values elements = values(input);
    slope = std::inner_product(elements.begin(), elements.end(), values(input.grad()).begin(), slope);
  }
  return slope;
}

void check_gradients(const Shape& shape, int steps, std::initializer_list<Way> ways) {
  double expected = 0;
  std::vector<double> slopes;
  on_small_stack([&] {
    expected = slope_by_differences(shape, shape.inputs(steps, DType::Float64), steps);
    for (const Way way : ways) slopes.push_back(slope_by_gradients(shape, steps, way));
  });
  CAPTURE(shape.name, expected, slopes);
  for (const double slope : slopes) CHECK(std::abs(slope - expected) < 1e-5 * std::abs(expected));
}

TEST_CASE("each shape of graph has the gradients of finite differences") {
  for (const Shape& shape : kShapes) check_gradients(shape, 40, {Way::Lazy, Way::Compiled, Way::Step});
}

TEST_CASE("a deep chain is compiled, differentiated and destroyed on a small stack") {
  check_gradients({"recurrence", 6, recurrence}, 1500, {Way::Compiled});
}

TEST_CASE("a tape whose hooks hold its own tensors is destroyed on a small stack") {
  const auto witness = std::make_shared<int>();
  on_small_stack([&] {
    Tensor x = counting({2}).requires_grad_();
    for (int step = 0; step < 20'000; ++step) {
      const Tensor next = x.clone();
      next.register_hook([x, witness](const Tensor& /*gradient*/) { return Tensor(); });
      x = next;
    }
  });
  CHECK(witness.use_count() == 1);
}

TEST_CASE("the steps of an unrolled loop over a tensor share their code, forward and backward") {
  constexpr int kSteps = 300;
  const auto step = hg::compile([](const Tensors& inputs) { loss_of(sequence(inputs, kSteps)).backward(); });
  step(Shape().inputs(kSteps, DType::Float32));
  const std::string report = step.explain();
  const std::string before_new_kernels = "kernels (";
  CHECK(std::stoi(report.substr(report.find(before_new_kernels) + before_new_kernels.size())) < kSteps / 4);
}

}  // namespace
}  // namespace large_graphs
