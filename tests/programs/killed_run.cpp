// killed_run FILE COMPILED STEPS: trains for two epochs, from FILE if it exists, and saves to it after each step. After
// STEPS steps it kills itself.
#include <hagane/hagane.h>

#include <csignal>
#include <filesystem>
#include <iostream>

namespace hg = hagane;
namespace nn = hagane::nn;

int main(int count, char** words) try {
  const std::vector<std::string> arguments(words + 1, words + count);
  const std::string& path = arguments.at(0);
  int steps_left = std::stoi(arguments.at(2));

  nn::Sequential model(nn::Linear(64, 256), nn::LayerNorm(256), nn::GELU(), nn::Dropout(0.1), nn::Linear(256, 10));
  hg::optim::AdamW optimizer(model.parameters());
  hg::DataLoader loader({hg::randn({1100, 64}), hg::randint(10, {1100})}, {.batch_size = 512, .shuffle = true});
  std::function<void(hg::Tensor, hg::Tensor)> step = [&](hg::Tensor x, hg::Tensor labels) {
    optimizer.zero_grad();
    hg::cross_entropy(model(x), labels).backward();
    optimizer.step();
  };
  if (arguments.at(1) == "compiled") step = hg::compile(step, {.fullgraph = true, .max_recompiles = 1});

  const hg::TrainingState state = {.model = &model, .optimizer = &optimizer, .loader = &loader};
  if (std::filesystem::exists(path)) hg::load_training_state(state, path);
  while (loader.epoch() < 2) {
    for (const std::vector<hg::Tensor>& batch : loader) {
      step(batch[0], batch[1]);
      hg::save_training_state(state, path);
      if (--steps_left == 0) std::raise(SIGKILL);
    }
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
