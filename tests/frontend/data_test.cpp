// DataLoader, and saving and resuming a run.

#include <hagane/training_state.h>
#include <sys/wait.h>

#include <fstream>
#include <future>
#include <numeric>

#include "tests/frontend/checks.h"

namespace {

namespace nn = hg::nn;
using Epoch = std::vector<Values>;

Epoch one_epoch(hg::DataLoader& loader) {
  Epoch batches;
  for (const std::vector<Tensor>& batch : loader) batches.push_back(values(batch[0]));
  return batches;
}

struct Training {
  explicit Training(uint64_t seed, int64_t width = 8)
      : model((hg::manual_seed(seed), nn::Linear(3, width)), nn::Dropout(0.5)) {}

  /// Until the end of the third epoch, or for so many steps.
  void run(bool compiled, int steps) {
    const auto step = [&](Tensor x) {
      optimizer.zero_grad();
      scaler.scale(hg::sin(model(x)).mean()).backward();
      scaler.step(optimizer);
      scaler.update();
      count += 1;
    };
    const auto compiled_step = hg::compile(step, {.fullgraph = true});
    while (loader.epoch() < 3) {
      for (const std::vector<Tensor>& batch : loader) {
        compiled ? compiled_step(batch[0]) : step(batch[0]);
        if (--steps == 0) return;
      }
    }
  }

  hg::TrainingState state() { return {&model, &optimizer, &scaler, &loader, {{"count", count}}}; }

  nn::Sequential model;
  hg::optim::AdamW optimizer{model.parameters(), {.lr = 0.1}};
  hg::GradScaler scaler{"cpu", {.growth_interval = 3}};
  hg::DataLoader loader{{counting({10, 3})}, {.batch_size = 4, .shuffle = true}};
  Tensor count = hg::zeros({}, DType::Int64);
};

std::string bytes_of(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

}  // namespace

TEST_CASE("a loader hands out rows in batches, of which the last may be smaller") {
  const Tensor images = counting({2, 5}).t();
  const int64_t prefetch = GENERATE(0, 2);
  hg::DataLoader loader({images, hg::arange(5)}, {.batch_size = 2, .prefetch = prefetch});
  const int64_t compiles = hg::compile_count();
  CHECK(loader.size() == 3);
  CHECK(one_epoch(loader) == Epoch{{0, 5, 1, 6}, {2, 7, 3, 8}, {4, 9}});
  CHECK(values((*loader.begin())[1]) == Values{0, 1});
  CHECK(one_epoch(loader).size() == 3);
  CHECK(loader.epoch() == 3);
  CHECK(hg::compile_count() == compiles);

  hg::DataLoader whole({images}, {.batch_size = 2, .drop_last = true, .prefetch = prefetch});
  CHECK(one_epoch(whole).size() == 2);
  hg::DataLoader empty({images.slice(0, 0, 0)}, {.shuffle = true, .prefetch = prefetch});
  CHECK(one_epoch(empty).empty());
}

TEST_CASE("a shuffled epoch has each example once, in an order that the seed and its number decide") {
  const auto epochs = [](uint64_t seed, int64_t prefetch) {
    hg::DataLoader loader({hg::arange(50)}, {.batch_size = 50, .shuffle = true, .seed = seed, .prefetch = prefetch});
    return Epoch{one_epoch(loader)[0], one_epoch(loader)[0]};
  };
  const Epoch orders = epochs(1, 2);
  CHECK(std::ranges::is_permutation(orders[0], values(hg::arange(50))));
  CHECK(orders[0] != orders[1]);
  CHECK(orders == epochs(1, 0));
  CHECK(orders != epochs(2, 2));
}

TEST_CASE("examples are made ahead on another thread, with random numbers of their own") {
  const auto noisy = [](int64_t index) { return std::vector{hg::rand({2}) + index}; };
  hg::DataLoader inline_loader(5, noisy, {.batch_size = 2, .prefetch = 0});
  const Epoch expected = one_epoch(inline_loader);
  CHECK(expected[0][0] != expected[1][0] - 2);

  hg::manual_seed(9);
  const Values undisturbed = values(hg::rand({3}));
  hg::manual_seed(9);
  std::promise<void> reached_last;
  const auto example = [&](int64_t index) {
    if (index == 4) reached_last.set_value();
    return noisy(index);
  };
  hg::DataLoader loader(5, example, {.batch_size = 2});
  Epoch found;
  for (const std::vector<Tensor>& batch : loader) {
    if (found.empty()) reached_last.get_future().wait();
    found.push_back(values(batch[0]));
  }
  CHECK(found == expected);
  CHECK(values(hg::rand({3})) == undisturbed);
}

TEST_CASE("a forked child goes on with the epoch of a loader whose thread stayed behind") {
  hg::DataLoader loader({counting({6})}, {.prefetch = 1});
  hg::DataLoader::Iterator batch = loader.begin();
  const auto goes_on = [&] {
    Values rest;
    while (++batch != loader.end()) rest.push_back((*batch)[0].data_ptr<float>()[0]);
    return rest == Values{1, 2, 3, 4, 5};
  };
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(goes_on() ? 0 : 1);
  }
  int status = -1;
  REQUIRE(waitpid(child, &status, 0) == child);
  CHECK(status == 0);
  CHECK(goes_on());
}

TEST_CASE("a loader reports bad settings at once, and a bad example when its batch is due") {
  CHECK_ERROR(hg::DataLoader({counting({3})}, {.batch_size = 0}), "DataLoader: batch_size must be 1 or more, not 0");
  CHECK_ERROR(hg::DataLoader({counting({3}), counting({4})}),
              "DataLoader: f32[3] and f32[4] differ in their number of rows");
  hg::DataLoader ragged(4, [](int64_t index) { return std::vector{counting({index < 3 ? 1 : 2})}; }, {.batch_size = 2});
  auto next = ragged.begin();
  CHECK(error_of([&] { ++next; }).starts_with("DataLoader: tensor 0 of example 3 is f32[2], but that of the first"));
  ragged.begin();
  CHECK(error_of([&] { ++next; }).starts_with("DataLoader: the epoch of this iterator is over"));
  const hg::DataLoader moved(std::move(ragged));
  CHECK(error_of([&] { ++next; }).starts_with("DataLoader: this iterator has no loader, or it has moved"));
}

TEST_CASE("a run that is stopped and resumed ends with the same bits") {
  const bool compiled = GENERATE(false, true);
  const ScratchFolder folder;
  const std::string path = folder.path / "run.safetensors";
  Training alone(1);
  alone.run(compiled, -1);
  hg::save_training_state(alone.state(), path);
  const std::string expected = bytes_of(path);
  CHECK(alone.count.item<int>() == 9);

  for (const int steps : {3, 4}) {
    Training stopped(1);
    stopped.run(compiled, steps);
    hg::save_training_state(stopped.state(), path);
    Training resumed(2);
    hg::load_training_state(resumed.state(), path);
    resumed.run(compiled, -1);
    hg::save_training_state(resumed.state(), path);
    CHECK(bytes_of(path) == expected);
  }
}

TEST_CASE("a training state that does not fit changes nothing") {
  const ScratchFolder folder;
  const std::string path = folder.path / "run.safetensors";
  const std::string copy = folder.path / "copy.safetensors";
  Training wide(1, 9);
  Training other(1);
  other.run(false, 1);
  hg::DataLoader small({counting({10, 3})}, {.batch_size = 3});
  Training training(2);
  hg::save_training_state(training.state(), copy);
  const std::string before = bytes_of(copy);
  const auto refusal = [&] { return error_of([&] { hg::load_training_state(training.state(), path); }); };

  hg::save_training_state(wide.state(), path);
  CHECK(refusal().find(R"("model.0.bias" is f32[8], and cannot be loaded from f32[9])") != std::string::npos);
  hg::save_training_state({&other.model}, path);
  CHECK(refusal().find("missing keys: \"loader.place\"") != std::string::npos);
  hg::TrainingState mixed = other.state();
  mixed.loader = &small;
  hg::save_training_state(mixed, path);
  CHECK(refusal().find("the saved loader has 10 examples in batches of 3, in order") != std::string::npos);
  std::filesystem::resize_file(path, std::filesystem::file_size(path) - 1);
  CHECK(refusal().find(path) != std::string::npos);
  hg::save_training_state({.model = &other.model, .tensors = {{"pair", hg::ones({2})}}}, path);
  const hg::TrainingState repeating = {.model = &training.model, .tensors = {{"pair", hg::zeros({1}).expand({2})}}};
  CHECK_THROWS(hg::load_training_state(repeating, path));
  hg::save_safetensors({}, path);
  CHECK(refusal().find("not a training state") != std::string::npos);
  hg::save_safetensors({}, path, {{"hagane_training_state", "2"}});
  CHECK(refusal().find(R"(has version "2", and this Hagane reads version 1)") != std::string::npos);
  hg::save_training_state(training.state(), copy);
  CHECK(bytes_of(copy) == before);
}

TEST_CASE("a training state of version 1 still resumes") {
  Training alone(1);
  alone.run(false, -1);
  Training resumed(2);
  const std::string kind = GENERATE("", "_checksums");
  hg::load_training_state(resumed.state(), "tests/frontend/training_state_version1" + kind + ".safetensors");
  CHECK(resumed.count.item<int>() == 4);
  resumed.run(false, -1);
  CHECK(resumed.scaler.get_scale() == alone.scaler.get_scale());
  CHECK(close(resumed.model.parameters()[0], alone.model.parameters()[0], 1e-3));
}

TEST_CASE("a training state with a changed element is refused") {
  const ScratchFolder folder;
  const std::string path = folder.path / "run.safetensors";
  Training training(1);
  hg::save_training_state(training.state(), path);
  std::string bytes = bytes_of(path);
  bytes.back() ^= 1;
  std::ofstream(path, std::ios::binary) << bytes;
  CHECK(error_of([&] { hg::load_training_state(training.state(), path); }).find("checksum") != std::string::npos);
}

TEST_CASE("a state that is saved inside a compiled function counts the random numbers drawn there") {
  const ScratchFolder folder;
  const std::string path = folder.path / "run.safetensors";
  hg::compile([&] {
    Tensor noise = hg::rand({2});
    hg::save_training_state({}, path);
    return noise;
  })();
  const Values next = values(hg::rand({2}));
  hg::load_training_state({}, path);
  CHECK(values(hg::rand({2})) == next);
}
