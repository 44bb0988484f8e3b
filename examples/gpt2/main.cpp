// Continues a text with GPT-2, always taking the likeliest token.
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <chrono>
#include <cmath>

#include "examples/gpt2/model.h"
#include "examples/gpt2/tokenizer.h"
#include "examples/text/utf8.h"

namespace gpt2 {
namespace {

using Clock = std::chrono::steady_clock;

struct Arguments {
  std::string folder;
  std::string prompt;
  int64_t count = 30;
  std::string device = "cpu";
  bool int8 = false;
  std::string perplexity;
  bool explain = false;
};

void print_now(std::string_view text) {
  fmt::print("{}", text);
  static_cast<void>(std::fflush(stdout));
}

/// The text is cut into passages of as many tokens as the model has positions, and each is read afresh.
void print_perplexity(const Model& model, const std::vector<int64_t>& numbers, const Arguments& arguments) {
  const int64_t count = std::ssize(numbers) - 1;
  if (count < 1) throw std::runtime_error(fmt::format("{} has fewer than two tokens", arguments.perplexity));
  const auto surprise = hg::compile(
      [&](const hg::Tensor& tokens, const hg::Tensor& next) {
        return cross_entropy(model.all_logits(tokens), next, {}, -100, "sum");
      },
      {.fullgraph = true, .dynamic = true});
  const hg::Tensor tokens = hg::tensor(numbers).to(arguments.device);
  double total = 0;
  for (int64_t start = 0; start < count; start += model.config().context) {
    const int64_t length = std::min(model.config().context, count - start);
    total +=
        surprise(tokens.narrow(0, start, length).clone(), tokens.narrow(0, start + 1, length).clone()).item<double>();
  }
  fmt::print("perplexity {:.3f} on {} tokens\n", std::exp(total / static_cast<double>(count)), count);
}

void run(const Arguments& arguments) {
  text::require_utf8(arguments.prompt, "the prompt");
  const Model model(arguments.folder, arguments.device, arguments.int8);
  const Config& config = model.config();
  const Tokenizer tokenizer(arguments.folder);
  if (!arguments.perplexity.empty())
    return print_perplexity(model, tokenizer.encode(text::read_file(arguments.perplexity)), arguments);
  std::vector<int64_t> prompt = tokenizer.encode(arguments.prompt);
  if (prompt.empty()) prompt = {config.end_of_text};
  if (std::ssize(prompt) + arguments.count > config.context) {
    throw std::runtime_error(fmt::format("the prompt's {} tokens and {} more do not fit in the model's {} positions",
                                         prompt.size(), arguments.count, config.context));
  }

  // Two programs serve every length: one reads the whole prompt, and the other one token at a run-time position.
  const auto prefill = hg::compile([&](const hg::Tensor& tokens) { return model.logits(tokens, 0).argmax(0, true); },
                                   {.fullgraph = true, .dynamic = true});
  const auto decode = hg::compile(
      [&](const hg::Tensor& token, const hg::Size& position) { return model.logits(token, position).argmax(0, true); },
      {.fullgraph = true});

  print_now(arguments.prompt);
  text::Utf8Stream stream;
  std::vector<double> milliseconds;
  hg::Tensor token;
  for (int64_t made = 0; made < arguments.count; ++made) {
    const Clock::time_point start = Clock::now();
    token = made == 0 ? prefill(hg::tensor(prompt).to(arguments.device)) : decode(token, std::ssize(prompt) + made - 1);
    const auto number = token.item<int64_t>();
    milliseconds.push_back(std::chrono::duration<double, std::milli>(Clock::now() - start).count());
    if (number == config.end_of_text) break;
    print_now(stream.push(tokenizer.bytes_of(number)));
  }
  print_now(stream.finish() + "\n");

  if (arguments.explain) fmt::print(stderr, "{}\n{}\n", prefill.explain(), decode.explain());
  fmt::print(stderr, "{} compiles", hg::compile_count());
  if (milliseconds.size() > 2) {
    std::ranges::sort(milliseconds);
    fmt::print(stderr, ", {:.1f} ms a token", milliseconds[(milliseconds.size() - 2) / 2]);
  }
  fmt::print(stderr, "\n");
}

}  // namespace
}  // namespace gpt2

int main(int argc, char** argv) try {
  gpt2::Arguments arguments;
  CLI::App app("Continues a text with GPT-2, always taking the likeliest token.");
  app.add_option("MODEL_DIR", arguments.folder, "Holds config.json, model.safetensors, vocab.json and merges.txt")
      ->required()
      ->check(CLI::ExistingDirectory);
  app.add_option("--prompt", arguments.prompt, "The text to continue");
  app.add_option("--count", arguments.count, "How many tokens to add at most")
      ->capture_default_str()
      ->check(CLI::Range(0, 1 << 20));
  app.add_option("--device", arguments.device, "cpu, cuda, or the like of cuda:1")->capture_default_str();
  app.add_flag("--int8", arguments.int8, "Keep the matrices in 8 bits");
  app.add_option("--perplexity", arguments.perplexity, "Write nothing, but give the perplexity on this text file");
  app.add_flag("--explain", arguments.explain, "Say what was compiled");
  CLI11_PARSE(app, argc, argv);
  gpt2::run(arguments);
  return 0;
} catch (const std::exception& error) {
  static_cast<void>(std::fprintf(stderr, "gpt2: %s\n", error.what()));
  return 1;
}
