// hagane_activations FOLDER SAVING COMPILED BUDGET STEPS: Hagane's side of recomputation.py.
//
// FOLDER/model.safetensors has the input and the blocks' weights, and FOLDER/gradients.safetensors gets the gradients.
// SAVING is plain, checkpoint or offload. COMPILED is step, model or nothing. BUDGET is in bytes, and 0 for none.
// It prints how far the resident set has grown, the seconds of the quickest step, and what `explain()` says.
#include <hagane/autograd.h>
#include <hagane/checkpoint.h>
#include <hagane/compile.h>
#include <hagane/files.h>
#include <hagane/ops.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <iostream>
#include <span>

#include "tools/bench/process_status.h"

namespace {

namespace hg = hagane;
using hg::Tensor;

Tensor forward(const hg::StateDict& weights, const std::string& saving, Tensor x) {
  for (int number = 0; weights.contains(std::to_string(number) + ".0.weight"); ++number) {
    const auto layer = [&](const std::string& name, const Tensor& input) {
      const std::string prefix = std::to_string(number) + name;
      return hg::linear(input, weights.at(prefix + "weight"), weights.at(prefix + "bias"));
    };
    const auto block = [&](const Tensor& input) { return layer(".2.", hg::gelu(layer(".0.", input))); };
    x = saving == "checkpoint" ? hg::checkpoint(block, x) : saving == "offload" ? hg::offload(block, x) : block(x);
  }
  return x.square().mean();
}

void measure(std::span<const std::string> arguments) {
  const std::string& folder = arguments[0];
  const std::string& saving = arguments[1];
  const std::string& compiled = arguments[2];
  hg::CompileOptions options = {.fullgraph = true};
  if (const int64_t budget = std::stoll(arguments[3]); budget > 0) options.memory_budget = budget;

  hg::StateDict weights = hg::load_safetensors(folder + "/model.safetensors");
  const Tensor input = weights.extract("input").mapped();
  hg::StateDict gradients;
  for (const auto& [name, weight] : weights) weight.requires_grad_().set_grad(gradients[name] = hg::zeros_like(weight));
  // What the compiler and the threads take when they start is no part of a step.
  hg::gelu(hg::matmul(hg::randn({256, 256}), hg::randn({256, 256}))).sum().item<float>();

  const auto model = [&](Tensor x) { return forward(weights, saving, x); };
  const auto compiled_model = hg::compile(model, options);
  const auto compiled_step = hg::compile([&](Tensor x) { model(x).backward(); }, options);
  const int64_t resident = status_bytes("VmRSS");
  auto seconds = std::chrono::duration<double>::max();
  for (int left = std::stoi(arguments[4]); left > 0; --left) {
    for (const auto& [name, gradient] : gradients) gradient.zero_();
    hg::synchronize();
    const auto start = std::chrono::steady_clock::now();
    if (compiled == "step") {
      compiled_step(input);
    } else {
      (compiled == "model" ? compiled_model(input) : model(input)).backward();
    }
    hg::synchronize();
    seconds = std::min<std::chrono::duration<double>>(seconds, std::chrono::steady_clock::now() - start);
  }
  std::cout << status_bytes("VmHWM") - resident << ' ' << seconds.count() << '\n'
            << compiled_step.explain() << compiled_model.explain();
  hg::save_safetensors(gradients, folder + "/gradients.safetensors");
}

}  // namespace

int main(int count, char** words) {
  try {
    if (count != 6) throw std::invalid_argument("usage: hagane_activations FOLDER SAVING COMPILED BUDGET STEPS");
    measure(std::vector<std::string>(words + 1, words + count));
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
