#include "examples/char_gpt/model.h"
#include "tests/catch.h"
#include "tests/cuda/real_gpu.h"
#include "tests/support/dice.h"

namespace hagane::testing {
namespace {

/// On passages in which each token is one or two more than the one before.
std::vector<double> losses_of_training(const char_gpt::Config& config, Device device) {
  constexpr int64_t kRows = 3;
  manual_seed(1);
  char_gpt::Model model(config);
  model.to(device);
  optim::AdamW optimizer = char_gpt::make_optimizer(model);
  optimizer.set_lr(0.3 / static_cast<double>(config.width));
  const auto step = char_gpt::compile_step(model, optimizer);

  Dice dice(1);
  std::vector<double> losses(20);
  for (double& loss : losses) {
    std::vector<int64_t> tokens = {0};
    while (std::ssize(tokens) <= kRows * config.context)
      tokens.push_back((tokens.back() + dice.between(1, 2)) % config.vocabulary);
    const auto passages = [&](int start) {
      return tensor(std::vector(tokens.begin() + start, tokens.end() - 1 + start), {kRows, config.context}).to(device);
    };
    loss = step(passages(0), passages(1)).item<double>();
  }
  CHECK(step.compile_count() == 1);
  return losses;
}

TEST_CASE("a small GPT learns on a GPU with the CPU's losses") {
  const auto config = on_real_gpu()
                          ? char_gpt::Config{}
                          : char_gpt::Config{.vocabulary = 13, .context = 24, .width = 32, .heads = 2, .layers = 2};
  const std::vector<double> expected = losses_of_training(config, Device("cpu"));
  const std::vector<double> losses = losses_of_training(config, Device("cuda"));
  CHECK(losses.back() < losses.front() / 2);
  for (size_t i = 0; i < losses.size(); ++i) CHECK(losses[i] == Approx(expected[i]).epsilon(1e-3));
}

}  // namespace
}  // namespace hagane::testing
