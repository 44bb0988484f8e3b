// Each rank trains with a wrapper, and then alone on the batches of all. test_launched.py runs them under mpirun.

#include <hagane/engine.h>

#include <fstream>

#include "runtime/distributed/job.h"
#include "tests/frontend/checks.h"

namespace {

namespace dist = hg::distributed;
namespace nn = hg::nn;

constexpr int64_t kWidth = 5;
constexpr int64_t kRows = 4;  // of a rank's batch

struct Block : nn::Layer {
  nn::Child<nn::Linear> linear = register_module("linear", nn::Linear(kWidth, kWidth));

  Tensor forward(const Tensor& x) override { return x + tanh(linear(x)); }
};

/// The first and the last block share a weight, and only the batches of rank 0 use `extra`.
struct Net : nn::Module {
  nn::Child<nn::ModuleList<Block>> blocks = register_module("blocks", nn::ModuleList<Block>());
  nn::Parameter extra = register_parameter("extra", hg::randn({kWidth}));
  nn::Parameter frozen = register_parameter("frozen", hg::randn({1}), false);
  nn::Buffer offset = register_buffer("offset", hg::randn({kWidth}));
  bool checkpoints = false;

  explicit Net(int seed) : nn::Module((hg::manual_seed(seed), nn::Module())) {
    for (int i = 0; i < 3; ++i) blocks->append(Block());
    (*blocks)[2]->linear->weight = (*blocks)[0]->linear->weight;
  }

  Tensor loss(const Tensor& input, bool uses_extra) {
    Tensor x = input * frozen + offset;
    for (auto& block : *blocks) x = checkpoints ? hg::checkpoint(block, x) : block(x);
    return (uses_extra ? x * extra : x).to(DType::Float32).square().mean();
  }
};

Tensor batch(int number, int rank) {
  std::vector<float> elements;
  for (int i = 0; i < kRows * kWidth; ++i)
    elements.push_back(std::sin(static_cast<float>(i + 100 * number + 37 * rank)));
  return hg::tensor(elements, {kRows, kWidth});
}

constexpr int kSteps = 3;
constexpr double kMaxNorm = 0.5;
const hg::optim::SGDOptions kSgd = {.lr = 0.1, .momentum = 0.9};

/// The losses of this rank's batches, when one process trains on those of all ranks.
Values losses_alone(int accumulation) {
  Net net(0);
  hg::optim::SGD optimizer(net.parameters(), kSgd);
  Values losses;
  for (int number = 0; number < kSteps * accumulation; ++number) {
    for (int rank = 0; rank < dist::world_size(); ++rank) {
      const Tensor loss = net.loss(batch(number, rank), rank == 0);
      (loss / (accumulation * dist::world_size())).backward();
      const auto value = loss.item<double>();
      if (rank == dist::rank()) losses.push_back(value);
    }
    if ((number + 1) % accumulation != 0) continue;
    hg::optim::clip_grad_norm_(net.parameters(), kMaxNorm);
    optimizer.step();
    optimizer.zero_grad();
  }
  return losses;
}

void with_wrapper(Net& net, int stage, const dist::MixedPrecision& precision,
                  const std::function<void(dist::Wrapper<Net>&)>& use) {
  if (stage == 0) {
    dist::DistributedDataParallel wrapper(net, {.mixed_precision = precision, .find_unused_parameters = true});
    return use(wrapper);
  }
  dist::FullyShardedDataParallel wrapper(
      net, {.stage = stage, .wrap = dist::is_a<Block>, .mixed_precision = precision, .find_unused_parameters = true});
  use(wrapper);
}

enum class Compiled : uint8_t { Nothing, Model, Step };

Values losses_together(Net& net, int stage, Compiled compiled, int accumulation,
                       const dist::MixedPrecision& precision = {}) {
  Values losses;
  with_wrapper(net, stage, precision, [&](auto& wrapper) {
    hg::optim::SGD optimizer(net.parameters(), kSgd);
    const auto model = [&](Tensor x) { return wrapper.call(&Net::loss, x, dist::rank() == 0); };
    const auto compiled_model = hg::compile(model, {.fullgraph = true});
    const auto step = [&](Tensor x, bool is_last) {
      const Tensor loss = compiled == Compiled::Model ? compiled_model(x) : model(x);
      (loss / accumulation).backward();
      if (!is_last) return loss.detach();
      hg::optim::clip_grad_norm_(net.parameters(), kMaxNorm);
      optimizer.step();
      optimizer.zero_grad();
      return loss.detach();
    };
    const auto compiled_step = hg::compile(step, {.fullgraph = true});
    const auto run = [&](int number, bool is_last) {
      const Tensor x = batch(number, dist::rank());
      losses.push_back(
          (compiled == Compiled::Step ? compiled_step(x, is_last) : step(x, is_last)).template item<double>());
    };
    for (int number = 0; number < kSteps * accumulation; ++number) {
      if ((number + 1) % accumulation == 0) {
        run(number, true);
        continue;
      }
      const auto local = wrapper.no_sync();
      const int64_t before = hg::runtime::distributed::statistics().buckets;
      run(number, false);
      if (stage == 0) CHECK(hg::runtime::distributed::statistics().buckets == before);
    }
  });
  return losses;
}

bool near(const Values& actual, const Values& expected, double tolerance = 1e-5) {
  UNSCOPED_INFO(Catch::Detail::stringify(actual) << " against " << Catch::Detail::stringify(expected));
  return close(hg::tensor(actual), hg::tensor(expected), tolerance);
}

TEST_CASE("every stage accumulates and clips as one process does, however each rank has compiled") {
  const int stage = GENERATE(0, 1, 2, 3);
  const auto compiled = static_cast<Compiled>((dist::rank() + stage) % 3);
  CAPTURE(stage, dist::rank());
  Net net(dist::rank());
  CHECK(near(losses_together(net, stage, compiled, 2), losses_alone(2)));
  if (stage > 0) CHECK(net.extra.numel() == (kWidth + dist::world_size() - 1) / dist::world_size());
}

TEST_CASE("stage 3 composes with checkpoints, and gathers each unit twice and no more") {
  Net net(0);
  net.checkpoints = true;
  const int64_t before = hg::runtime::distributed::statistics().buckets;
  const Values losses = losses_together(net, 3, static_cast<Compiled>(dist::rank() % 3), 1);
  const int64_t buckets = hg::runtime::distributed::statistics().buckets - before;
  CHECK(near(losses, losses_alone(1)));
  // At the start the buffers and four units are broadcast, and a step's norms are gathered.
  CHECK(buckets == (dist::world_size() == 1 ? 0 : 5 + kSteps * (4 * 3 + 1)));
}

TEST_CASE("mixed precision computes and sends in 16 bits, and keeps float32 parameters") {
  Net net(0);
  const Values losses = losses_together(net, GENERATE(0, 3), Compiled::Step, 1, {DType::BFloat16, {}, DType::BFloat16});
  const Values exact = losses_alone(1);
  CHECK(near(losses, exact, 0.03));
  CHECK_FALSE(near(losses, exact, 1e-4));
  CHECK(net.extra.dtype() == DType::Float32);
  CHECK(net.offset.dtype() == DType::BFloat16);
}

TEST_CASE("an overflow in one rank's shard makes all ranks skip the step") {
  Net net(0);
  dist::FullyShardedDataParallel wrapper(net);
  hg::optim::SGD optimizer(net.parameters(), kSgd);
  hg::GradScaler scaler({}, {.init_scale = 8});
  scaler.scale(wrapper.call(&Net::loss, batch(0, dist::rank()), true)).backward();
  if (dist::rank() == 0) net.extra.grad().fill_(INFINITY);
  const Values before = values(net.extra);
  scaler.step(optimizer);
  scaler.update();
  CHECK(values(net.extra) == before);
  CHECK(scaler.get_scale() == 4);
}

TEST_CASE("a compiled function inside a wrapper does not bypass it") {
  Net net(0);
  const auto inner = hg::compile([&](Tensor x) { return net.loss(x, true); });
  inner(batch(0, 0));
  dist::DistributedDataParallel wrapper(net);
  wrapper.call([&](Net& /*net*/) { return inner(batch(0, dist::rank())); }).backward();
  CHECK(values(net.extra.grad()) == values(dist::broadcast(net.extra.grad())));
}

TEST_CASE("a pass survives an exception, and a graph break on one rank, with units by size") {
  Net net(0);
  const Tensor x = batch(0, dist::rank());
  const Values expected = values(net.loss(x, true));
  dist::FullyShardedDataParallel wrapper(net, {.unit_size = 1});
  CHECK_THROWS_AS(wrapper.call(&Net::loss, hg::ones({3}), true), hg::Error);
  const auto breaking = hg::compile([&](Tensor input) {
    return wrapper.call([&](Net& model) {
      const Tensor sum = model.extra.sum();
      if (dist::rank() == 0) sum.item<float>();
      return model.loss(input, true);
    });
  });
  const Tensor loss = breaking(x);
  loss.backward();
  CHECK(near(values(loss), expected));
  CHECK(net.extra.grad().sizes() == net.extra.sizes());
}

TEST_CASE("wrappers refuse bad options, and a second sharding") {
  Net net(0);
  CHECK_ERROR(dist::FullyShardedDataParallel(net, {.stage = 4}),
              "FullyShardedDataParallel: the stage must be 1, 2 or 3, not 4");
  const dist::FullyShardedDataParallel wrapper(net);
  CHECK_ERROR(dist::DistributedDataParallel(net, {}), "DistributedDataParallel: \"extra\" is a shard already");
}

struct ConfigFile {
  explicit ConfigFile(const std::string& keys) { std::ofstream(path) << '{' << keys << '}'; }

  ScratchFolder folder;
  std::string path = folder.path / "ds.json";
};

TEST_CASE("an engine trains as its configuration says") {
  const bool is_half = GENERATE(false, true);
  const std::string optimizer = R"("optimizer": {"type": "SGD", "params": {"lr": 0.1, "momentum": 0.9}})";
  const ConfigFile file(
      R"("gradient_clipping": 0.5, "train_micro_batch_size_per_gpu": 4, "train_batch_size": )" +
      std::to_string(2 * kRows * dist::world_size()) + ", " +
      (is_half
           ? R"("zero_optimization": {"stage": 3}, "fp16": {"enabled": true, "initial_scale_power": 6}, )" + optimizer
           : R"("zero_optimization": {"stage": 1}, "fp16": {"enabled": false, "hysteresis": 2})"));
  Net net(0);
  hg::optim::SGD older(net.parameters(), kSgd);
  auto engine = is_half ? dist::initialize(net, file.path) : dist::initialize(net, file.path, older);
  CHECK(engine.gradient_accumulation_steps() == 2);
  const auto step = hg::compile(
      [&](Tensor x) {
        const Tensor loss = engine.call(&Net::loss, x, dist::rank() == 0);
        engine.backward(loss);
        engine.step();
        return loss.detach();
      },
      {.fullgraph = true});
  Values losses;
  for (int number = 0; number < 2 * kSteps; ++number)
    losses.push_back(step(batch(number, dist::rank())).item<double>());
  CHECK(near(losses, losses_alone(2), is_half ? 5e-3 : 1e-5));
  CHECK(step.compile_count() == 2);
  CHECK(engine.state().scaler->get_scale() == (is_half ? 64 : 1));
}

TEST_CASE("a configuration's faults are named") {
  const auto [keys, message] = GENERATE(table<std::string, std::string>({
      {R"("train_micro_batch_size_per_gpu": 1, "scheduler": {}, "zero_optimization": {"stage": 3, "offload_param": {}})",
       R"(Hagane does not honour "scheduler", "zero_optimization.offload_param"; remove them)"},
      {R"("train_micro_batch_size_per_gpu": 1, "bf16": {"enable": true})", R"(does not honour "bf16.enable")"},
      {R"("train_batch_size": "auto")", R"(train_batch_size must be an integer from 1 to 1099511627776, not "auto")"},
      {R"("train_batch_size": 7, "train_micro_batch_size_per_gpu": 2)",
       "train_batch_size is 7, and not 2 examples times"},
      {R"("fp16": {"enabled": true}, "bf16": {"enabled": true})", "fp16 and bf16 cannot both be enabled"},
      {R"("zero_optimization": true)", "zero_optimization must be an object, not true"},
      {R"("train_micro_batch_size_per_gpu": 1, "optimizer": {"type": "Lamb"})",
       R"(must be Adam, AdamW or SGD, not "Lamb")"},
      {R"("train_micro_batch_size_per_gpu": 1)", "has no optimizer.type, and no optimizer is given"},
      {"", "train_batch_size or train_micro_batch_size_per_gpu has to be given"},
      {",", "not valid JSON"},
  }));
  const ConfigFile file(keys);
  Net net(0);
  const std::string error = error_of([&] { dist::initialize(net, file.path); });
  CAPTURE(error);
  CHECK(error.find(message) != std::string::npos);
}

TEST_CASE("a checkpoint of version 1, from two ranks, loads") {
  nn::Linear layer(3, 1);
  const dist::FullyShardedDataParallel wrapper(layer);
  REQUIRE(dist::load_checkpoint({&layer}, "tests/distributed/checkpoint_version1"));
  CHECK(values(dist::all_gather(layer.weight.detach()).slice(0, 0, 3)) == Values{1, 2, 3});
  CHECK_FALSE(dist::load_checkpoint({&layer}, "tests/distributed/no such folder"));

  nn::Linear wider(4, 1);
  const Values bias = values(wider.bias);
  CHECK_ERROR(dist::load_checkpoint({&wider}, "tests/distributed/checkpoint_version1"),
              "load_checkpoint: \"model.weight\" has the shape [1, 4], but was saved with [1, 3]");
  CHECK(values(wider.bias) == bias);
}

TEST_CASE("a checkpoint with a changed element is neither loaded nor merged") {
  if (dist::world_size() > 1) return;
  nn::Linear layer(3, 1);
  const ScratchFolder folder;
  dist::save_checkpoint({&layer}, folder.path);
  std::fstream file(folder.path / "checkpoint-1-rank-0-of-1.safetensors");
  const int last = file.seekg(-1, std::ios::end).get();
  file.seekp(-1, std::ios::end).put(static_cast<char>(last ^ 1)).flush();
  CHECK_THAT(error_of([&] { dist::load_checkpoint({&layer}, folder.path); }), ContainsSubstring("checksum"));
  CHECK_THAT(error_of([&] { dist::merge_checkpoint(folder.path, folder.path / "merged"); }),
             ContainsSubstring("checksum"));
}

TEST_CASE("a state that could not be restored is not saved") {
  if (dist::world_size() == 1) return;
  nn::Linear layer(3, 1);
  const dist::FullyShardedDataParallel wrapper(layer);
  const ScratchFolder own;
  CHECK_THAT(error_of([&] { hg::save_training_state({&layer}, own.path / "state"); }), ContainsSubstring("is a shard"));
  CHECK_THAT(error_of([&] { hg::save_safetensors(layer.state_dict(), own.path / "state"); }),
             ContainsSubstring("is a shard"));
  const hg::TrainingState with_copy = {.model = &layer, .tensors = {{"mean", layer.weight.detach().clone()}}};
  CHECK_THAT(error_of([&] { dist::save_checkpoint(with_copy, own.path); }),
             ContainsSubstring(dist::rank() == 0 ? "has failed" : "is not a shard"));
  CHECK_THAT(error_of([&] { dist::save_checkpoint({&layer}, own.path); }),
             ContainsSubstring(dist::rank() == 0 ? "all have to share it" : "rank 0 has failed"));
}

// test_launched.py gives it the stand-ins for a GPU and for NCCL.
TEST_CASE("stage 3 and each collective work on GPUs", "[.gpu]") {
  const hg::Device gpu(hg::Device::Type::CUDA, dist::local_rank());
  Block block;
  block.to(gpu);
  dist::FullyShardedDataParallel wrapper(block);
  const auto step = hg::compile([&](Tensor x) {
    const Tensor loss = wrapper(x).sum();
    loss.backward();
    return dist::all_reduce(loss.detach());
  });
  const auto total = step(batch(0, dist::rank()).to(gpu)).item<double>();

  Block alone;
  for (const auto& [name, shard] : block.named_parameters()) {
    const Tensor whole = alone.state_dict().at(name);
    whole.copy_(dist::all_gather(shard.detach().cpu()).slice(0, 0, whole.numel()).view(whole.sizes()));
  }
  Tensor expected = hg::zeros({});
  for (int rank = 0; rank < dist::world_size(); ++rank) expected = expected + alone(batch(0, rank)).sum();
  (expected / dist::world_size()).backward();
  CHECK(near({total}, values(expected)));
  const Tensor gradient = dist::all_gather(block.linear->weight.grad().cpu()).slice(0, 0, kWidth * kWidth);
  CHECK(close(gradient, alone.linear->weight.grad().flatten()));
}

}  // namespace
