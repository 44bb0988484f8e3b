// distributed_gpt FOLDER STAGE [FAULT]: trains a small GPT from FOLDER/weights on this rank's rows of FOLDER/batches.
// It resumes from FOLDER/checkpoint, saves there every five steps, and at the end writes the model to FOLDER/merged.
// Rank 0 prints each step's number and loss. At step 12 the last rank has the FAULT: kill, hang, leave or shape.
#include <fmt/format.h>
#include <hagane/data_parallel.h>
#include <unistd.h>

#include <csignal>

#include "examples/char_gpt/model.h"

namespace {

namespace hg = hagane;
namespace dist = hagane::distributed;
using char_gpt::Model;
using hg::Tensor;

void fail_as(const std::string& fault) {
  const bool is_culprit = dist::rank() + 1 == dist::world_size();
  if (fault == "shape") std::ignore = dist::all_reduce(hg::ones({is_culprit ? 3 : 2}));
  if (fault == "hang") dist::set_timeout(0.5);
  if (!is_culprit) return;
  if (fault == "kill") static_cast<void>(std::raise(SIGKILL));
  if (fault == "hang") pause();
  if (fault == "leave") std::exit(0);
}

void train(dist::Wrapper<Model>&& parallel, const std::string& folder, const std::string& fault) {
  Model& model = parallel.module();
  hg::optim::AdamW optimizer = char_gpt::make_optimizer(model);
  const auto step = hg::compile(
      [&](const Tensor& tokens, const Tensor& targets) {
        const Tensor loss = parallel.call(&Model::loss, tokens, targets);
        loss.backward();
        hg::optim::clip_grad_norm_(model.parameters(), char_gpt::kMaxGradientNorm);
        optimizer.step();
        optimizer.zero_grad();
        return dist::all_reduce(loss.detach(), dist::ReduceOp::Avg);
      },
      {.fullgraph = true});

  const hg::StateDict data = hg::load_safetensors(folder + "/batches");
  hg::DataLoader loader({data.at("tokens"), data.at("targets")}, {.batch_size = char_gpt::kBatch / dist::world_size(),
                                                                  .sampler = dist::ProcessGroup().sampler()});
  const Tensor count = hg::zeros({}, hg::DType::Int64);
  const hg::TrainingState state = {&model, &optimizer, nullptr, &loader, {{"count", count}}};
  dist::load_checkpoint(state, folder + "/checkpoint");
  auto number = count.item<int64_t>();
  for (const std::vector<Tensor>& batch : loader) {
    if (number == 12) fail_as(fault);
    const auto loss = step(batch[0], batch[1]).item<double>();
    if (dist::rank() == 0) fmt::print("{} {}\n", number, loss);
    static_cast<void>(std::fflush(stdout));
    if (++number % 5 != 0) continue;
    count.fill_(number);
    dist::save_checkpoint(state, folder + "/checkpoint");
  }
  if (dist::rank() == 0) dist::merge_checkpoint(folder + "/checkpoint", folder + "/merged");
}

}  // namespace

int main(int count, char** words) try {
  const std::vector<std::string> arguments(words + 1, words + count);
  const std::string& folder = arguments.at(0);
  const int stage = std::stoi(arguments.at(1));
  const std::string fault = arguments.size() > 2 ? arguments[2] : "";
  Model model({.vocabulary = 13, .context = 7, .width = 5, .heads = 1, .layers = 2});
  if (dist::rank() == 0) model.load_state_dict(hg::load_safetensors(folder + "/weights"));
  if (stage == 0) {
    train(dist::DistributedDataParallel(model), folder, fault);
  } else {
    train(dist::FullyShardedDataParallel(model, {.stage = stage, .wrap = dist::is_a<char_gpt::Block>}), folder, fault);
  }
  return 0;
} catch (const std::exception& error) {
  static_cast<void>(std::fprintf(stderr, "%s\n", error.what()));
  return 1;
}
