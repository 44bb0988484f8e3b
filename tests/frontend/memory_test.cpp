// Checkpoints, offloading and memory budgets: the same gradients from less memory.

#include <sys/resource.h>

#include <csignal>

#include "runtime/allocator.h"
#include "runtime/offload.h"
#include "tests/frontend/deep_stack.h"
#include "tests/support/heap.h"

namespace {

namespace nn = hg::nn;
using hg::runtime::offloaded_bytes;

/// Makes files refuse to grow past a size, as a full disk does.
class SmallDisk {
 public:
  explicit SmallDisk(rlim_t bytes) : handler_(std::signal(SIGXFSZ, SIG_IGN)) {
    getrlimit(RLIMIT_FSIZE, &usual_);
    const rlimit small = {bytes, usual_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &small);
  }
  ~SmallDisk() {
    setrlimit(RLIMIT_FSIZE, &usual_);
    std::signal(SIGXFSZ, handler_);
  }
  SmallDisk(const SmallDisk&) = delete;
  SmallDisk& operator=(const SmallDisk&) = delete;

 private:
  rlimit usual_{};
  void (*handler_)(int);
};

}  // namespace

TEST_CASE("checkpoints and offloading give the same gradients through dropout, from less memory") {
  const Compiled compiled = GENERATE(Compiled::Nothing, Compiled::Model, Compiled::Step);
  DeepStack stack(12, 1024);
  const Tensor expected = stack.gradients(Saving::All, compiled);
  const double plain = stack.peak();
  for (const Saving saving :
       {Saving::Checkpoints, Saving::NestedCheckpoints, Saving::Offloaded, Saving::OffloadedCheckpoints}) {
    CAPTURE(compiled, saving);
    CHECK(close(stack.gradients(saving, compiled), expected, 1e-6));
    if (compiled != Compiled::Nothing) CHECK(stack.peak() < 0.6 * plain);
    CHECK(offloaded_bytes() == 0);
  }
}

TEST_CASE("uncompiled, a checkpoint holds its input alone until the backward pass") {
  const DeepStack stack(8, 32768);
  const auto in_use = [] { return hg::testing::heap_bytes() - hg::runtime::cached_bytes(); };
  const auto held = [&](Saving saving) {  // in inputs
    Tensor loss = stack.loss(stack.input, saving);
    hg::synchronize();
    const int64_t with_graph = in_use();
    loss = Tensor();
    return (with_graph - in_use()) / (stack.input.numel() * 4);
  };
  CHECK(held(Saving::All) > 8 * 8);
  CHECK(held(Saving::Checkpoints) == 8);
  CHECK(held(Saving::NestedCheckpoints) <= 5);  // the loss holds the last sum as its two terms
  CHECK(held(Saving::Offloaded) == 1);
}

TEST_CASE("a checkpoint runs its function once, whatever that reads, writes or calls") {
  nn::BatchNorm1d norm(3);
  const Tensor x = counting({4, 3}).requires_grad_();
  const auto squash = hg::compile([](Tensor y) { return hg::sin(y); });
  int calls = 0;
  const auto function = [&](const Tensor& y, double factor) {
    ++calls;
    const Tensor scaled = hg::exp(y / 10) * factor;
    const Tensor shifted = scaled.clone().add_(scaled.max().item<double>());
    return std::tuple(squash(norm(shifted)), scaled);
  };
  const auto gradient = [&](const std::tuple<Tensor, Tensor>& results) {
    return hg::autograd::grad({(std::get<0>(results) * std::get<1>(results)).sum()}, {x})[0];
  };
  const Tensor expected = gradient(function(x, 2));
  CHECK(close(gradient(hg::checkpoint(function, x, 2.0)), expected));
  CHECK(close(gradient(hg::compile([&](Tensor y) { return hg::checkpoint(function, y, 2.0); })(x)), expected));
  CHECK(calls == 3);
  CHECK(norm.num_batches_tracked.item<int>() == 3);
}

TEST_CASE("a checkpoint differentiates twice, and follows changing sizes") {
  const auto function = [](Tensor x) { return hg::checkpoint([](Tensor y) { return hg::sin(y * y); }, x).sum(); };
  const auto compiled = hg::compile(function, {.fullgraph = true, .dynamic = true});
  for (const int size : {3, 5}) {
    const Tensor x = counting({size}).requires_grad_();
    const Tensor expected = 2 * hg::cos(x * x) - 4 * x * x * hg::sin(x * x);
    for (const Tensor& y : {function(x), compiled(x)}) {
      const Tensor slope = hg::autograd::grad({y}, {x}, {.create_graph = true})[0];
      CHECK(close(hg::autograd::grad({slope.sum()}, {x})[0], expected));
    }
  }
  CHECK(compiled.compile_count() == 1);
}

TEST_CASE("a step keeps within its memory budget, and says what the least is") {
  const Compiled compiled = GENERATE(Compiled::Model, Compiled::Step);
  DeepStack stack(12, 1024);
  const Tensor expected = stack.gradients(Saving::All, compiled);
  const double plain = stack.peak();
  const std::string message = error_of([&] { stack.gradients(Saving::All, compiled, {.memory_budget = 1000}); });
  std::smatch found;
  REQUIRE(std::regex_search(message, found, std::regex(R"(is 1000 \(1000 B\), but the least .* is (\d+) )")));
  const int64_t least = std::stoll(found[1]);
  CHECK(least < plain / 3);
  CHECK(close(stack.gradients(Saving::All, compiled, {.memory_budget = least}), expected, 1e-6));
  CHECK(stack.peak() < 1.05 * least);  // the report rounds
  CHECK_ERROR(hg::compile([] {}, {.memory_budget = -1}), "compile: memory_budget cannot be -1");
}

TEST_CASE("whole steps of attention and of convolutions train alike in half the memory") {
  const bool has_attention = GENERATE(true, false);
  const auto train = [&](bool checkpoints, std::optional<int64_t> budget) {
    hg::manual_seed(3);
    nn::Embedding tokens(16, 16);
    std::vector<Tensor> parameters = tokens.parameters();
    std::vector<nn::Sequential> blocks(8);
    for (nn::Sequential& block : blocks) {
      if (has_attention) {
        block.append(nn::TransformerEncoderLayer(16, 2, {.dim_feedforward = 64, .batch_first = true}));
      } else {
        block.append(nn::Sequential(nn::Conv1d(16, 64, 3, {.padding = 1}), nn::BatchNorm1d(64), nn::ReLU(),
                                    nn::Conv1d(64, 16, 1)));
      }
      std::ranges::copy(block.parameters(), std::back_inserter(parameters));
    }
    hg::optim::SGD optimizer(parameters, {.lr = 0.1, .momentum = 0.9});
    const auto step = hg::compile(
        [&](Tensor text) {
          optimizer.zero_grad();
          const auto narrow = hg::autocast("cpu", DType::BFloat16, has_attention);
          Tensor x = tokens(text);
          for (nn::Sequential& block : blocks) x = checkpoints ? hg::checkpoint(block, x) : block(x);
          hg::cross_entropy(x.flatten(0, 1), text.flatten()).backward();
          optimizer.step();
        },
        {.fullgraph = true, .memory_budget = budget});
    step(hg::randint(16, {256, 16}));
    return std::pair(tokens.weight.grad(), peak_in(step.explain()));
  };
  const auto [expected, plain] = train(false, {});
  for (const auto& [gradient, peak] : {train(true, {}), train(false, static_cast<int64_t>(0.45 * plain))}) {
    CHECK(values(gradient) == values(expected));
    CHECK(peak < plain / 2);
  }
}

TEST_CASE("a derivative shares nothing that it computes from a checkpoint's input with the forward pass") {
  const Tensor w = hg::eye(64).requires_grad_();
  const auto step = hg::compile([&](Tensor x) {
    for (int i = 0; i < 16; ++i) x = hg::checkpoint([&](Tensor y) { return hg::matmul(hg::gelu(y), w); }, x);
    x.sum().backward();
  });
  step(hg::randn({1024, 64}));
  CHECK(peak_in(step.explain()) < 20 * 1024 * 64 * 4);
}

TEST_CASE("explain lists the largest buffers at the peak with their lines") {
  const Tensor w = counting({8, 512});
  std::string line;
  const auto function = hg::compile([&](Tensor x) {
    const Tensor wide = (line = this_line(), hg::matmul(x, w));
    return hg::matmul(wide, w.t());
  });
  function(counting({64, 8}));
  CAPTURE(function.explain());
  CHECK(function.explain().find("peak memory 130.0 KiB\n    128.0 KiB from matmul " + line) != std::string::npos);
}

TEST_CASE("offloaded values go when their graph does, and serve a retained one twice") {
  const DeepStack stack(2, 1024);
  const auto model = hg::compile([&](Tensor x) { return stack.loss(x, Saving::Offloaded); }, {.dynamic = true});
  for (const bool compiled : {false, true}) {
    Tensor loss = compiled ? model(stack.input) : stack.loss(stack.input, Saving::Offloaded);
    const Tensor other = model(stack.input * 2);
    const int64_t both = offloaded_bytes();
    const Tensor first = hg::autograd::grad({loss}, {stack.weights[0]}, {.retain_graph = true})[0];
    hg::synchronize();
    CHECK(values(hg::autograd::grad({loss}, {stack.weights[0]}, {.retain_graph = true})[0]) == values(first));
    loss = Tensor();
    CHECK(offloaded_bytes() > 0);
    CHECK(offloaded_bytes() < both);
  }
  CHECK(offloaded_bytes() == 0);
}

TEST_CASE("a full disk is an error that leaves the model as it was") {
  const bool compiled = GENERATE(false, true);
  const DeepStack stack(2, 1024);
  hg::optim::AdamW optimizer(stack.weights);
  const auto step = [&](Tensor x) {
    optimizer.zero_grad();
    stack.loss(x, Saving::Offloaded).backward();
    optimizer.step();
  };
  const auto compiled_step = hg::compile(step, {.fullgraph = true});
  const auto run = [&] { compiled ? compiled_step(stack.input) : step(stack.input); };
  const auto snapshot = [&] {
    std::vector<Values> all;
    for (const Tensor& weight : stack.weights) all.push_back(values(weight));
    for (const auto& [name, state] : optimizer.state_dict()) all.push_back(values(state));
    return all;
  };
  run();
  const std::vector<Values> before = snapshot();
  std::string message;
  {
    const SmallDisk disk(400 << 10);
    message = error_of(run);
  }
  CHECK(message.find("cannot write the file for offloaded values in ") != std::string::npos);
  hg::set_offload_folder("/no/such/folder");
  CHECK(error_of(run).find("in /no/such/folder: No such file or directory") != std::string::npos);
  hg::set_offload_folder("");
  CHECK(snapshot() == before);
  CHECK(offloaded_bytes() == 0);
  run();
  CHECK(snapshot() != before);
}

TEST_CASE("equal values can be offloaded side by side") {
  const Tensor x = hg::randn({256, 64}).requires_grad_();
  const auto wave = [](Tensor y) { return hg::sin(y * 2); };
  hg::offload([&](Tensor y) { return wave(y) + wave(y) + hg::offload(wave, y); }, x).sum().backward();
  CHECK(close(x.grad(), 6 * hg::cos(x * 2)));
}

TEST_CASE("an offloaded mask is no anomaly") {
  const bool compiled = GENERATE(false, true);
  const Tensor x = hg::zeros({256, 64}).requires_grad_();
  const auto masked = [](Tensor y) { return hg::logsumexp(y.masked_fill(hg::arange(64) > 0, -HUGE_VAL), {1}); };
  const auto step = [&] { hg::offload(masked, x).sum().backward(); };
  const auto guard = hg::autograd::detect_anomaly();
  compiled ? hg::compile(step, {.fullgraph = true})() : step();
  CHECK(x.grad().sum().item<float>() == 256);
}
