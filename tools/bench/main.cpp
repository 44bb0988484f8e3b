// hagane_bench WORKLOAD: Hagane's side of compare.py. It prints the seconds of its first call. Then, for each number
// that it reads, it makes that many calls and prints their seconds.
#include <fmt/format.h>

#include <chrono>
#include <functional>
#include <iostream>
#include <span>

#include "examples/char_gpt/model.h"
#include "examples/pinn/model.h"

namespace {

namespace hg = hagane;
using hg::Tensor;

void serve(const std::function<void()>& call) {
  hg::synchronize();
  int64_t calls = 1;
  do {
    const auto start = std::chrono::steady_clock::now();
    for (int64_t i = 0; i < calls; ++i) call();
    std::cout << std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() << '\n' << std::flush;
  } while (std::cin >> calls);
}

void serve_compiled(const auto& function, const auto&... inputs) {
  const auto compiled = hg::compile(function, {.fullgraph = true});
  serve([&] { compiled(inputs...); });
}

void serve_training_step() {
  const char_gpt::Config config;
  char_gpt::Model model(config);
  hg::optim::AdamW optimizer = char_gpt::make_optimizer(model);
  const Tensor tokens = hg::randint(config.vocabulary, {char_gpt::kBatch, config.context});
  const Tensor targets = hg::randint(config.vocabulary, {char_gpt::kBatch, config.context});
  const auto step = char_gpt::compile_step(model, optimizer);
  serve([&] { step(tokens, targets); });
}

void serve_pinn_step() {
  hg::nn::Sequential network = pinn::make_network();
  hg::optim::Adam optimizer(network.parameters(), {.lr = pinn::kLearningRate});
  serve(pinn::compile_step(network, optimizer));
}

void serve_workload(std::string_view name) {
  if (name == "matmul") {
    serve_compiled([](const Tensor& a, const Tensor& b) { return matmul(a, b); }, hg::randn({1024, 1024}),
                   hg::randn({1024, 1024}));
  } else if (name == "softmax") {
    serve_compiled([](const Tensor& x) { return softmax(x, -1); }, hg::randn({24, 256, 256}));
  } else if (name == "scaled_softmax") {
    serve_compiled([](const Tensor& x, const Tensor& mask) { return softmax(x * 0.125 + mask, -1); },
                   hg::randn({24, 256, 256}), hg::randn({256, 256}));
  } else if (name == "add_one") {
    serve_compiled([](const Tensor& x) { return x + 1; }, hg::randn({8}));
  } else if (name == "training_step") {
    serve_training_step();
  } else if (name == "pinn_step") {
    serve_pinn_step();
  } else {
    throw std::runtime_error(fmt::format("there is no workload '{}'", name));
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const std::span arguments(argv, static_cast<size_t>(argc));
  if (arguments.size() != 2) throw std::runtime_error("give the name of one workload");
  serve_workload(arguments[1]);
  return 0;
} catch (const std::exception& error) {
  std::cerr << "hagane_bench: " << error.what() << '\n';
  return 1;
}
