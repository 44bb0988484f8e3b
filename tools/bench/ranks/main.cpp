// Hagane's side of distributed.py. Rank 0 prints the figures. STAGE is 0 for DDP, and -1 for no wrapper.
//   hagane_ranks speed STAGE OVERLAP STEPS   the median seconds of the demo's step, and of its waits for other ranks
//   hagane_ranks memory STAGE COMPILED       the parameters' bytes, and the most that a rank's resident set has grown
#include <fmt/format.h>
#include <hagane/data_parallel.h>

#include <algorithm>
#include <chrono>
#include <fstream>

#include "examples/char_gpt/model.h"
#include "runtime/distributed/job.h"

#include "tools/bench/process_status.h"

namespace {

namespace hg = hagane;
namespace dist = hagane::distributed;
using char_gpt::Model;
using hg::Tensor;

/// The demo's model and step, on one batch.
class Trainer {
 public:
  Trainer(const char_gpt::Config& config, int64_t batch, int stage, bool overlap)
      : model_(config), tokens_(hg::randint(config.vocabulary, {2, batch, config.context})) {
    for (const Tensor& parameter : model_.parameters()) bytes += 4 * static_cast<int64_t>(parameter.numel());
    if (stage == 0) parallel_ = dist::DistributedDataParallel(model_, {.overlap = overlap});
    if (stage > 0)
      parallel_ = dist::FullyShardedDataParallel(
          model_, {.stage = stage, .wrap = dist::is_a<char_gpt::Block>, .overlap = overlap});
    optimizer_.emplace(char_gpt::make_optimizer(model_));
  }

  Tensor loss() {
    return parallel_ ? parallel_->call(&Model::loss, tokens_[0], tokens_[1]) : model_.loss(tokens_[0], tokens_[1]);
  }

  void step(const Tensor& loss) {
    loss.backward();
    hg::optim::clip_grad_norm_(model_.parameters(), char_gpt::kMaxGradientNorm);
    optimizer_->step();
    optimizer_->zero_grad();
  }

  int64_t bytes = 0;

 private:
  Model model_;
  Tensor tokens_;
  std::optional<dist::Wrapper<Model>> parallel_;
  std::optional<hg::optim::AdamW> optimizer_;
};

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values.at(values.size() / 2);
}

void measure_speed(int stage, bool overlap, int steps) {
  Trainer trainer({}, char_gpt::kBatch, stage, overlap);
  const auto step = hg::compile([&] { trainer.step(trainer.loss()); }, {.fullgraph = true});
  std::vector<double> seconds;
  std::vector<double> waits;
  for (int number = -3; number < steps; ++number) {
    const double waited = hg::runtime::distributed::statistics().seconds_waiting;
    const auto start = std::chrono::steady_clock::now();
    step();
    if (number < 0) continue;
    seconds.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    waits.push_back(hg::runtime::distributed::statistics().seconds_waiting - waited);
  }
  // The rank that comes last waits for the transfer alone, and the others for that rank too.
  const auto of_all = [&](dist::ReduceOp op) { return median(all_reduce(hg::tensor(waits), op).to_vector<double>()); };
  const double least = of_all(dist::ReduceOp::Min);
  const double mean = of_all(dist::ReduceOp::Avg);
  if (dist::rank() == 0) fmt::print("{} {} {}\n", median(seconds), least, mean);
}

void measure_memory(int stage, const std::string& compiled) {
  // What MPI and the compiler take when they start is no part of a model.
  dist::all_reduce(hg::gelu(hg::matmul(hg::randn({256, 256}), hg::randn({256, 256}))).sum()).item<float>();
  const int64_t resident = status_bytes("VmRSS");
  Trainer trainer({.context = 8, .width = 512, .layers = 24}, 1, stage, true);
  const auto step = hg::compile([&] { trainer.step(trainer.loss()); }, {.fullgraph = true});
  const auto loss = hg::compile([&] { return trainer.loss(); }, {.fullgraph = true});
  for (int number = 0; number < 3; ++number) {
    if (compiled == "step") {
      step();
    } else {
      trainer.step(compiled == "model" ? loss() : trainer.loss());
    }
  }
  const Tensor growth = hg::tensor(std::vector{status_bytes("VmHWM") - resident});
  const auto most = all_reduce(growth, dist::ReduceOp::Max).item<int64_t>();
  if (dist::rank() == 0) fmt::print("{} {}\n", trainer.bytes, most);
}

}  // namespace

int main(int count, char** words) try {
  const std::vector<std::string> arguments(words + 1, words + count);
  hg::set_num_threads(1);
  if (arguments.size() == 4 && arguments[0] == "speed") {
    measure_speed(std::stoi(arguments[1]), arguments[2] == "1", std::stoi(arguments[3]));
  } else if (arguments.size() == 3 && arguments[0] == "memory") {
    measure_memory(std::stoi(arguments[1]), arguments[2]);
  } else {
    throw std::invalid_argument("usage: hagane_ranks speed STAGE OVERLAP STEPS | memory STAGE step|model|nothing");
  }
  return 0;
} catch (const std::exception& error) {
  static_cast<void>(std::fprintf(stderr, "%s\n", error.what()));
  return 1;
}
