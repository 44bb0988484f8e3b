// block_kernels [DEVICE]: holds the kernels of kernels.cpp against those that the compiler generates, and times both.
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>

#include "examples/block_kernels/kernels.h"

namespace {

namespace hg = hagane;
using hg::Tensor;

/// Of one call.
double microseconds(const auto& function, const Tensor& x) {
  constexpr int kCalls = 20;
  const auto start = std::chrono::steady_clock::now();
  for (int call = 0; call < kCalls; ++call) function(x);
  if (x.is_cuda()) hg::cuda::synchronize(x.device());
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() / kCalls;
}

void compare(std::string_view name, const Tensor& x, const auto& kernel, const auto& reference) {
  const auto written = hg::compile([&](const Tensor& input) { return kernel(input); });
  const auto generated = hg::compile(reference);
  const auto error = abs(written(x) - generated(x)).max().template item<double>();
  double ours = HUGE_VAL;
  double theirs = HUGE_VAL;
  for (int round = 0; round < 15; ++round) {
    ours = std::min(ours, microseconds(written, x));
    theirs = std::min(theirs, microseconds(generated, x));
  }
  fmt::print("{:12} {:4} x {:4}  written {:6.1f} us  generated {:6.1f} us  ratio {:.2f}  difference {:.1e}\n", name,
             int64_t{x.size(0)}, int64_t{x.size(1)}, ours, theirs, ours / theirs, error);
}

}  // namespace

int main(int argc, char** argv) try {
  const hg::Device device(argc > 1 ? argv[1] : "cpu");
  for (const hg::Sizes& sizes : {hg::Sizes{4096, 256}, hg::Sizes{1823, 781}, hg::Sizes{64, 4099}}) {
    const Tensor x = hg::randn(sizes, device);
    compare("relu_squared", x, block_kernels::relu_squared, [](const Tensor& input) { return relu(input).square(); });
    compare("row_softmax", x, block_kernels::row_softmax, [](const Tensor& input) { return softmax(input, 1); });
  }
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "block_kernels: {}\n", error.what());
  return 1;
}
