// char_gpt_steps WEIGHTS BATCHES: trains the demo's model from those weights, and prints the loss of each batch.
#include <fmt/format.h>

#include <span>

#include "examples/char_gpt/model.h"

int main(int argc, char** argv) try {
  const std::span arguments(argv, static_cast<size_t>(argc));
  if (arguments.size() != 3) return 2;
  char_gpt::Model model({});
  model.load_state_dict(hagane::load_safetensors(arguments[1]));
  const hagane::StateDict batches = hagane::load_safetensors(arguments[2]);
  hagane::optim::AdamW optimizer = char_gpt::make_optimizer(model);
  const auto step = char_gpt::compile_step(model, optimizer);
  for (size_t i = 0; i < batches.size() / 2; ++i) {
    const hagane::Tensor loss = step(batches.at(fmt::format("tokens.{}", i)), batches.at(fmt::format("targets.{}", i)));
    fmt::print("{}\n", loss.item<double>());
  }
  return step.compile_count() == 1 ? 0 : 3;
} catch (const std::exception& error) {
  static_cast<void>(std::fputs(error.what(), stderr));
  return 1;
}
