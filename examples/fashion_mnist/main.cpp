// Trains a convolutional network on Fashion-MNIST, and quantises it both by calibration and by further training.
#include <fmt/format.h>
#include <hagane/hagane.h>

#include <CLI/CLI.hpp>
#include <chrono>
#include <filesystem>

#include "examples/fashion_mnist/dataset.h"
#include "examples/fashion_mnist/model.h"

namespace fashion_mnist {
namespace {

namespace nn = hg::nn;
namespace quantization = hg::quantization;
using hg::Tensor;
using Clock = std::chrono::steady_clock;

constexpr int64_t kTrainingBatch = 128;
constexpr int64_t kTestBatch = 100;
constexpr int64_t kCalibrationImages = 1000;

struct Arguments {
  std::string data = "/usr/share/datasets/fashion-mnist";
  int64_t epochs = 4;
  int64_t qat_steps = 200;
  bool bfloat16 = false;
  std::string checkpoint;
  int64_t checkpoint_steps = 100;
  std::string save;
  uint64_t seed = 0;
};

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

nn::Sequential copy_of(const nn::Sequential& model) {
  nn::Sequential copy = make_model();
  copy.load_state_dict(model.state_dict());
  return copy;
}

/// By the mean and the deviation of the training set.
Tensor normalized(const Tensor& images) { return (images.to(hg::DType::Float32) - 73) / 90; }

struct Recipe {
  int64_t steps;
  double learning_rate;
  bool bfloat16 = false;
  std::string checkpoint = {};
};

void train(nn::Sequential& model, const Dataset& data, const Recipe& recipe, const Arguments& arguments) {
  hg::optim::AdamW optimizer(model.parameters());
  hg::DataLoader loader({data.images, data.labels},
                        {.batch_size = kTrainingBatch, .shuffle = true, .drop_last = true, .seed = arguments.seed});
  const auto step = hg::compile(
      [&](const Tensor& images, const Tensor& labels) {
        optimizer.zero_grad();
        const Tensor loss = [&] {
          const auto mixed = hg::autocast("cpu", hg::DType::BFloat16, recipe.bfloat16);
          return cross_entropy(model(normalized(images)), labels);
        }();
        loss.backward();
        optimizer.step();
        return loss.detach();
      },
      {.fullgraph = true});

  const Tensor saved_steps = hg::tensor(0);
  const hg::TrainingState state = {
      .model = &model, .optimizer = &optimizer, .loader = &loader, .tensors = {{"steps", saved_steps}}};
  if (std::filesystem::exists(recipe.checkpoint)) {
    hg::load_training_state(state, recipe.checkpoint);
    fmt::print("resumed after step {} of {}\n", saved_steps.item<int64_t>(), recipe.steps);
  }

  model.train();
  const Clock::time_point start = Clock::now();
  for (auto done = saved_steps.item<int64_t>(); done < recipe.steps;) {
    std::optional<double> loss;
    for (const std::vector<Tensor>& batch : loader) {
      // Up for a tenth of the way, and then down.
      const double way = (static_cast<double>(done) + 0.5) / static_cast<double>(recipe.steps);
      optimizer.set_lr(recipe.learning_rate * std::min(way / 0.1, (1 - way) / 0.9));
      loss = step(batch[0], batch[1]).item<double>();
      const bool is_last = ++done == recipe.steps;
      if (!recipe.checkpoint.empty() && (is_last || done % arguments.checkpoint_steps == 0)) {
        saved_steps.fill_(done);
        hg::save_training_state(state, recipe.checkpoint);
      }
      if (is_last) break;
    }
    if (loss) fmt::print("step {:4} of {}  loss {:.3f}  {:.1f} s\n", done, recipe.steps, *loss, seconds_since(start));
    static_cast<void>(std::fflush(stdout));
  }
}

/// Prints the accuracy, the size, and the median time of a batch; and saves the model if that was asked for.
void report(std::string_view name, nn::Sequential& model, const Dataset& data, const Arguments& arguments) {
  const hg::NoGradGuard no_grad;
  const auto mixed = hg::autocast("cpu", hg::DType::BFloat16, name == "bfloat16");
  model.eval();
  const auto classify = hg::compile([&](const Tensor& images) { return model(images).argmax(1); }, {.fullgraph = true});
  std::vector<int64_t> guesses;
  std::vector<double> seconds;
  for (const Tensor& batch : data.images.split(kTestBatch)) {
    const Tensor images = normalized(batch);
    hg::synchronize();
    const Clock::time_point start = Clock::now();
    const std::vector<int64_t> classes = classify(images).to_vector<int64_t>();
    seconds.push_back(seconds_since(start));
    guesses.insert(guesses.end(), classes.begin(), classes.end());
  }
  std::ranges::sort(seconds);
  const auto accuracy = (hg::tensor(guesses) == data.labels).to(hg::DType::Float64).mean().item<double>();
  int64_t bytes = 0;
  for (const auto& [key, tensor] : model.state_dict()) bytes += tensor.numel() * element_size(tensor.dtype());
  fmt::print("{}: {:.2f}% right, {} bytes, {:.3f} ms for {} images\n", name, 100 * accuracy, bytes,
             1e3 * seconds[seconds.size() / 2], kTestBatch);
  if (!arguments.save.empty())
    hg::save_safetensors(model.state_dict(), fmt::format("{}/{}.safetensors", arguments.save, name));
}

void run(const Arguments& arguments) {
  const Dataset training = Dataset::read(arguments.data, "train");
  const Dataset test = Dataset::read(arguments.data, "t10k");
  const int64_t epoch_steps = training.labels.size(0) / kTrainingBatch;
  if (epoch_steps == 0) throw std::runtime_error(fmt::format("training needs at least {} images", kTrainingBatch));

  hg::manual_seed(arguments.seed);
  nn::Sequential model = make_model();
  train(model, training, {arguments.epochs * epoch_steps, 4e-3, arguments.bfloat16, arguments.checkpoint}, arguments);
  report(arguments.bfloat16 ? "bfloat16" : "float32", model, test, arguments);

  nn::Sequential calibrated = copy_of(model);
  calibrated.eval();
  quantization::prepare(calibrated);
  {
    const hg::NoGradGuard no_grad;
    calibrated(normalized(training.images.slice(0, 0, kCalibrationImages)));
  }
  quantization::convert(calibrated);
  report("int8", calibrated, test, arguments);
  if (arguments.qat_steps == 0) return;

  quantization::prepare_qat(model);
  train(model, training, {arguments.qat_steps, 1e-4}, arguments);
  quantization::convert(model);
  report("int8-qat", model, test, arguments);
}

}  // namespace
}  // namespace fashion_mnist

int main(int argc, char** argv) try {
  fashion_mnist::Arguments arguments;
  CLI::App app("Trains a convolutional network on Fashion-MNIST, and quantises it to 8 bits.");
  app.option_defaults()->always_capture_default();
  app.add_option("--data", arguments.data, "The folder with the four .gz files");
  app.add_option("--epochs", arguments.epochs, "How often to go through the images")->check(CLI::Range(0, 1 << 20));
  app.add_option("--qat-steps", arguments.qat_steps, "Steps of quantisation-aware training afterwards")
      ->check(CLI::Range(0, 1 << 30));
  app.add_flag("--bfloat16", arguments.bfloat16, "Train and test under autocast");
  app.add_option("--checkpoint", arguments.checkpoint, "A file to save the run in, and to resume from if it exists");
  app.add_option("--checkpoint-steps", arguments.checkpoint_steps, "How many steps lie between two saves")
      ->check(CLI::Range(1, 1 << 30));
  app.add_option("--save", arguments.save, "A folder for the models")->check(CLI::ExistingDirectory);
  app.add_option("--seed", arguments.seed, "For the weights, the order of the images and dropout");
  CLI11_PARSE(app, argc, argv);
  fashion_mnist::run(arguments);
  return 0;
} catch (const std::exception& error) {
  static_cast<void>(std::fprintf(stderr, "fashion_mnist: %s\n", error.what()));
  return 1;
}
