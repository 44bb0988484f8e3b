// Trains a character-level GPT with one compiled step, then lets it write.
#include <fmt/format.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <chrono>
#include <cmath>
#include <map>
#include <numbers>
#include <random>

#include "examples/char_gpt/model.h"
#include "examples/char_gpt/story.h"
#include "examples/text/utf8.h"

namespace char_gpt {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

struct Arguments {
  std::optional<std::string> text;
  int64_t steps = 1500;
  double seconds = 40;
  int64_t sample = 400;
  uint64_t seed = 0;
  std::string device = "cpu";
};

/// A text as numbers, one for each character.
struct Corpus {
  std::vector<std::string> characters;
  std::vector<int64_t> tokens;

  explicit Corpus(std::string_view rest) {
    std::map<std::string_view, int64_t> numbers;
    while (!rest.empty()) {
      const std::string_view character = text::first_character(rest);
      const auto [entry, is_new] = numbers.emplace(character, std::ssize(characters));
      if (is_new) characters.emplace_back(character);
      tokens.push_back(entry->second);
      rest.remove_prefix(character.size());
    }
  }

  /// Random passages, and the same passages one character later.
  std::pair<hg::Tensor, hg::Tensor> batch(int64_t length, std::mt19937_64& random) const {
    std::vector<int64_t> inputs;
    std::vector<int64_t> targets;
    for (int64_t row = 0; row < kBatch; ++row) {
      const auto start =
          tokens.begin() + std::uniform_int_distribution<int64_t>(0, std::ssize(tokens) - length - 1)(random);
      inputs.insert(inputs.end(), start, start + length);
      targets.insert(targets.end(), start + 1, start + length + 1);
    }
    return {hg::tensor(inputs, {kBatch, length}), hg::tensor(targets, {kBatch, length})};
  }
};

/// Redraws one line on a terminal. In a file or a pipe it prints a line for each tenth of the way.
class ProgressBar {
 public:
  void show(double fraction, int64_t step, double loss) {
    const int mark = static_cast<int>(fraction * (terminal_ ? 200 : 10));
    if (std::exchange(mark_, mark) == mark) return;
    constexpr int kWidth = 30;
    const std::string filled(static_cast<size_t>(fraction * kWidth), '#');
    fmt::print("[{:.<{}}] step {:4}  loss {:.3f}{}", filled, kWidth, step, loss,
               terminal_ && fraction < 1 ? '\r' : '\n');
    static_cast<void>(std::fflush(stdout));
  }

 private:
  bool terminal_ = isatty(STDOUT_FILENO) != 0;
  int mark_ = -1;
};

struct Timing {
  double first_seconds;                // the step that compiles
  std::optional<double> step_seconds;  // the median of the others
};

Timing train(Model& model, const Corpus& corpus, int64_t context, const Arguments& arguments) {
  hg::optim::AdamW optimizer = make_optimizer(model);
  const auto step = compile_step(model, optimizer);
  hg::synchronize();

  const hg::Device device = arguments.device;
  std::mt19937_64 random(arguments.seed);
  ProgressBar bar;
  std::vector<double> times;
  const Clock::time_point start = Clock::now();
  for (double done = 0; done < 1;) {
    // Half a cosine, down to a tenth. The rate is a tensor, so the step is not compiled again.
    optimizer.set_lr(kLearningRate * (0.55 + 0.45 * std::cos(std::numbers::pi * done)));
    const auto [tokens, targets] = corpus.batch(context, random);
    const Clock::time_point before = Clock::now();
    const auto loss = step(tokens.to(device), targets.to(device)).item<double>();
    times.push_back(seconds_since(before));
    done = std::min(1.0, std::max(static_cast<double>(times.size()) / static_cast<double>(arguments.steps),
                                  seconds_since(start) / arguments.seconds));
    bar.show(times.size() == 1 && done < 1 ? 0 : done, std::ssize(times), loss);
  }
  if (times.size() == 1) return {times.front()};
  std::sort(times.begin() + 1, times.end());
  return {times.front(), times[times.size() / 2]};
}

void report(const Timing& timing, int64_t context) {
  if (!timing.step_seconds) {
    fmt::print("compile time and one step: {:.2f} s\n", timing.first_seconds);
    return;
  }
  fmt::print("compile time: {:.2f} s (forward, backward and optimizer, as one program)\n",
             timing.first_seconds - *timing.step_seconds);
  fmt::print("step time:    {:.1f} ms ({} x {} characters)\n", *timing.step_seconds * 1e3, kBatch, context);
}

std::string write(Model& model, const Corpus& corpus, int64_t context, const Arguments& arguments) {
  constexpr double kTemperature = 0.7;
  const hg::NoGradGuard no_grad;
  const auto next = hg::compile(
      [&](const hg::Tensor& window) { return multinomial(softmax(model(window)[0][-1] / kTemperature, 0)); });
  std::vector<int64_t> window(corpus.tokens.begin(), corpus.tokens.begin() + context);
  std::string written;
  for (int64_t i = 0; i < arguments.sample; ++i) {
    window.push_back(next(hg::tensor(window, {1, context}).to(arguments.device)).item<int64_t>());
    window.erase(window.begin());
    written += corpus.characters.at(static_cast<size_t>(window.back()));
  }
  return written;
}

void run(const Arguments& arguments) {
  const Corpus corpus(arguments.text ? text::read_file(*arguments.text) : std::string(story()));
  const Config config{.vocabulary = std::ssize(corpus.characters)};
  if (std::ssize(corpus.tokens) <= config.context) {
    throw std::runtime_error(fmt::format("{} has {} characters, and training needs at least {}",
                                         arguments.text.value_or("the text"), corpus.tokens.size(),
                                         config.context + 1));
  }

  hg::manual_seed(arguments.seed);
  Model model(config);
  const hg::Device device = arguments.device;
  model.to(device);
  int64_t parameters = 0;
  for (const hg::Tensor& parameter : model.parameters()) parameters += parameter.numel();
  fmt::print("Training {} parameters on {} characters ({} different), {}\n", parameters, corpus.tokens.size(),
             config.vocabulary,
             device.is_cpu() ? fmt::format("with {} threads", hg::get_num_threads()) : "on " + to_string(device));

  const Timing timing = train(model, corpus, config.context, arguments);
  fmt::print("\n{}\n\n", write(model, corpus, config.context, arguments));
  report(timing, config.context);
}

}  // namespace
}  // namespace char_gpt

int main(int argc, char** argv) try {
  char_gpt::Arguments arguments;
  CLI::App app("Trains a character-level GPT with one compiled step, then lets it write.");
  app.option_defaults()->always_capture_default();
  app.add_option("--text", arguments.text, "A UTF-8 file to train on, instead of the built-in story");
  app.add_option("--steps", arguments.steps, "Stop after this many steps")->check(CLI::Range(1, 100'000'000));
  app.add_option("--seconds", arguments.seconds, "Stop after this time, if sooner")->check(CLI::Range(0.001, 1e7));
  app.add_option("--sample", arguments.sample, "How many characters to write")->check(CLI::Range(0, 100'000'000));
  app.add_option("--seed", arguments.seed, "For the weights, the batches and the sample");
  app.add_option("--device", arguments.device, "cpu, cuda, or the like of cuda:1");
  CLI11_PARSE(app, argc, argv);
  char_gpt::run(arguments);
  return 0;
} catch (const std::exception& error) {
  static_cast<void>(std::fprintf(stderr, "char_gpt: %s\n", error.what()));
  return 1;
}
