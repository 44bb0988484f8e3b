// The C++ API on GPUs, held against the same code on the CPU. test_ops.py goes through the ops.

#include <array>

#include "runtime/cuda/allocator.h"
#include "runtime/cuda/copy.h"
#include "tests/cuda/driver_calls.h"
#include "tests/cuda/real_gpu.h"
#include "tests/frontend/checks.h"
#include "tests/frontend/tiny_training.h"
#include "tests/support/temporary_folder.h"

namespace {

namespace nn = hg::nn;
namespace optim = hg::optim;
namespace gpu = hg::runtime::cuda;
using hg::Device;
using hg::testing::DriverCalls;

constexpr Device kCpu;
constexpr Device kGpu = Device::Type::CUDA;

}  // namespace

TEST_CASE("tensors go to a GPU and back with their values and their layout") {
  REQUIRE(hg::cuda::is_available());
  const Tensor x = counting({2, 3, 4});
  for (const Tensor& view : {x, x.permute({2, 0, 1}), x[1], x.slice(2, 1, 4, 2), x[0][0].expand({2, 4}), x[1][2][3],
                             x.slice(0, 0, 0), x.to(DType::BFloat16), x > 5}) {
    const Tensor moved = view.to("cuda");
    CHECK(moved.device() == kGpu);
    CHECK(moved.dtype() == view.dtype());
    CHECK(values(moved) == values(view));
    CHECK(values(moved.cpu()) == values(view));
  }
  CHECK(x[0].t().cuda().strides() == x[0].t().strides());
}

TEST_CASE("views and writes on a GPU share its memory, and copies cross devices") {
  const Tensor x = counting({2, 3}).cuda();
  const Tensor before = x * 1;
  x[0] += 10;
  x.select(1, 2) = hg::tensor({7.0, 8.0});
  CHECK(values(x) == Values{10, 11, 7, 3, 4, 8});
  CHECK(values(before) == Values{0, 1, 2, 3, 4, 5});

  const Tensor home = hg::zeros({3});
  home.copy_(x[1]);
  CHECK(home.device() == kCpu);
  CHECK(values(home) == Values{3, 4, 8});
  CHECK(values(x.index({hg::tensor({1})}) * hg::tensor(2.0)) == Values{6, 8, 16});
  CHECK(hg::to_string(x[1]) == hg::to_string(home) + " on cuda:0");
}

TEST_CASE("tensors are made on a GPU with the CPU's values and random bits") {
  const auto make = [](Device device) {
    hg::manual_seed(5);
    return std::vector{hg::zeros({3}, device),
                       hg::full({300'000}, 1.5, device),
                       hg::arange(2, 9, 3, device),
                       hg::eye(3, {DType::Int8, device}),
                       hg::rand({1001}, device),
                       hg::randint(-4, 1000, {77}, device),
                       hg::dropout(hg::ones({9, 33}, device), 0.3),
                       hg::multinomial(hg::ones({4, 20}, device), 3),
                       hg::randn({501}, device)};
  };
  const std::vector<Tensor> expected = make(kCpu);
  const std::vector<Tensor> made = make(kGpu);
  for (size_t i = 0; i < made.size(); ++i) {
    CAPTURE(i);
    CHECK(made[i].device() == kGpu);
    CHECK(close(made[i], expected[i], i + 1 < made.size() ? 0 : 1e-5));
  }
}

TEST_CASE("mixing devices, or naming one that is not there, is explained") {
  const Tensor x = counting({2, 2});
  CHECK_ERROR(x.cuda() + x,
              "add: expected all tensors to be on the same device, but found cuda:0 and cpu; move one with to()");
  CHECK_THAT(error_of([&] { hg::matmul(x, x.cuda()); }), ContainsSubstring("same device"));
  CHECK_THAT(error_of([&] { hg::cat({x, x.cuda()}); }), ContainsSubstring("same device"));
  CHECK_THAT(error_of([&] { hg::compile([](Tensor a, Tensor b) { return a * b; })(x, x.cuda()); }),
             ContainsSubstring("same device"));
  CHECK_THAT(error_of([&] { x.to("cuda:63"); }), ContainsSubstring("there is no device cuda:63"));
  CHECK_THAT(error_of([&] { x.to("gpu"); }), ContainsSubstring("\"gpu\" is not a device"));
  CHECK_THAT(error_of([&] { hg::cuda::synchronize(kCpu); }), ContainsSubstring("needs a CUDA device"));
}

TEST_CASE("gradients cross devices, with and without compile") {
  const auto loss = [](Tensor w, Tensor scale) { return ((w * 2).cuda().sin() * scale).cpu().sum(); };
  const bool compiles = GENERATE(false, true);
  const Tensor w = counting({5}).requires_grad_();
  const Tensor scale = hg::tensor(3.0).requires_grad_();
  const Tensor result = compiles ? hg::compile(loss, {.fullgraph = true})(w, scale) : loss(w, scale);
  result.backward();
  CHECK(result.device() == kCpu);
  CHECK(w.grad().device() == kCpu);
  CHECK(scale.grad().device() == kCpu);
  CHECK(close(w.grad(), (w * 2).cos() * 6));
  CHECK(close(scale.grad(), (w * 2).sin().sum()));
}

TEST_CASE("a function compiles once for each device, and once more for all sizes") {
  const auto f =
      hg::compile([](Tensor x, Tensor w, hg::Scalar k) { return (matmul(x, w) * k).softmax(1).amax(1).sum(); });
  hg::manual_seed(0);
  const Tensor w = hg::randn({20, 12}).requires_grad_();
  const Tensor moved = w.detach().cuda().requires_grad_();
  for (const int rows : {3, 40, 7, 64}) {
    const Tensor x = hg::randn({rows, 20});
    const Tensor expected = f(x, w, 1.0 / rows);
    const Tensor result = f(x.cuda(), moved, 1.0 / rows);
    CHECK(close(result, expected));
    expected.backward();
    result.backward();
    CHECK(moved.grad().is_cuda());
    CHECK(close(moved.grad(), w.grad(), 1e-4));
  }
  CHECK(f.compile_count() <= 4);
  CHECK_THAT(f.explain(), ContainsSubstring("on cuda:0") && ContainsSubstring("moved from cpu to cuda:0"));
}

TEST_CASE("a model trains on a GPU as it does on the CPU") {
  const Run expected = train(Compiling::WholeStep, kCpu, 8);
  CHECK(values(expected.losses).back() < values(expected.losses).front() / 2);
  for (const Compiling compiling :
       {Compiling::Nothing, Compiling::Model, Compiling::WholeStep, Compiling::ReplayedStep}) {
    CAPTURE(static_cast<int>(compiling));
    const DriverCalls<&gpu::Driver::graph_launch> replays;
    const Run run = train(compiling, kGpu, 8);
    CHECK(run.weights.is_cuda());
    CHECK(close(run.losses, expected.losses, 2e-3));
    CHECK(close(run.weights, expected.weights, 2e-3));
    CHECK(run.late_compiles == 0);
    CHECK((replays.count > 0) == (compiling == Compiling::ReplayedStep));
  }
}

TEST_CASE("a replayed function sees new tensors and numbers, and leaves earlier results alone") {
  const auto f = hg::compile([](Tensor x, hg::Scalar k) { return (x * k).cumsum(0).cumsum(0); },
                             {.mode = hg::Mode::ReduceOverhead});
  const Tensor kept = f(counting({4}).cuda(), 1.0);
  const DriverCalls<&gpu::Driver::launch> launches;
  const DriverCalls<&gpu::Driver::memory_allocate> allocations;
  for (int round = 0; round < 12; ++round) {
    if (round == 6) launches.count = allocations.count = 0;
    const double k = round;
    const Tensor x = hg::tensor(std::vector<float>{1, 2, 3, static_cast<float>(round)}).cuda();
    CHECK(values(f(x, k)) == Values{k, 4 * k, 10 * k, (16 + k) * k});
  }
  CHECK(launches.count == 0);
  CHECK(allocations.count == 0);
  CHECK(values(kept) == Values{0, 1, 4, 10});
}

TEST_CASE("a bad label on a GPU leaves the weights as they were, and training goes on") {
  nn::Linear model(2, 3);
  model.to("cuda");
  optim::Adam optimizer(model.parameters());
  const auto step = [&](Tensor labels) {
    optimizer.zero_grad();
    hg::cross_entropy(model(counting({2, 2}).cuda()), labels).backward();
    optimizer.step();
  };
  const int way = GENERATE(0, 1, 2);
  CAPTURE(way);
  const auto compiled = hg::compile(step, {.mode = way == 2 ? hg::Mode::ReduceOverhead : hg::Mode::Default});
  const auto run = [&](const Tensor& labels) {
    way == 0 ? step(labels.cuda()) : compiled(labels.cuda());
    hg::cuda::synchronize();
  };
  const auto snapshot = [&] {
    std::vector<Values> all;
    for (const hg::StateDict& state : {model.state_dict(), optimizer.state_dict()}) {
      for (const auto& [name, tensor] : state) all.push_back(values(tensor));
    }
    return all;
  };
  for (int i = 0; i < 5; ++i) run(hg::tensor({0, 1}));
  const std::vector<Values> before = snapshot();
  CHECK_THAT(error_of([&] { run(hg::tensor({0, 7})); }),
             ContainsSubstring("cross_entropy: index 7 is out of range for size 3 (frontend_test.cpp:"));
  CHECK(snapshot() == before);
  run(hg::tensor({0, 1}));
  CHECK(snapshot() != before);
}

TEST_CASE("a bad index in a compiled call on a GPU is thrown by the read of its result") {
  const auto f = hg::compile([](Tensor x, Tensor i) { return hg::index_select(x, 0, i); });
  const Tensor x = counting({4}).cuda();
  const bool through_an_op = GENERATE(false, true);
  const Tensor bad = f(x, hg::tensor({1, 9}).cuda());
  CHECK_THAT(error_of([&] { values(through_an_op ? bad + 1 : bad); }),
             ContainsSubstring("index 9 is out of range for size 4"));
  CHECK(values(f(x, hg::tensor({3, 1}).cuda())) == Values{3, 1});
}

TEST_CASE("a module moves with its gradients and buffers, and its checkpoint loads on any device") {
  hg::manual_seed(1);
  const auto make = [] { return nn::Sequential(nn::Conv2d(2, 4, 3), nn::BatchNorm2d(4), nn::ReLU()); };
  nn::Sequential model = make();
  const Tensor x = hg::randn({2, 2, 5, 5});
  const auto compiled = hg::compile(model);
  const Tensor expected = compiled(x);
  expected.sum().backward();

  model.to("cuda");
  for (const Tensor& parameter : model.parameters()) CHECK((parameter.is_cuda() && parameter.grad().is_cuda()));
  for (const Tensor& buffer : model.buffers()) CHECK(buffer.is_cuda());
  CHECK(close(compiled(x.cuda()), expected, 1e-4));

  const hg::testing::TemporaryFolder folder;
  hg::save_safetensors(model.state_dict(), folder / "model.safetensors");
  model.eval();
  const Tensor evaluated = compiled(x.cuda());
  for (const Device device : {kCpu, kGpu}) {
    nn::Sequential other = make();
    other.to(device);
    other.load_state_dict(hg::load_safetensors(folder / "model.safetensors"));
    other.eval();
    CHECK(other.parameters().front().device() == device);
    CHECK(close(other(x.to(device)), evaluated, 1e-4));
  }
  model.to("cpu");
  CHECK(close(compiled(x), evaluated, 1e-4));
}

TEST_CASE("a cache on a GPU is written in place at any position by one program") {
  const auto decode = [](Device device) {
    hg::manual_seed(2);
    const Tensor cache = hg::zeros({1, 16, 8}, device);
    const auto attend = hg::compile(
        [&](Tensor x, Size position) {
          cache.narrow(1, position, x.size(1)) = x;
          const Tensor seen = cache.narrow(1, 0, position + x.size(1));
          return hg::scaled_dot_product_attention(x, seen, seen);
        },
        {.dynamic_dims = {{0, 1}}, .max_recompiles = 0, .throw_past_limit = true});
    std::vector<Tensor> results = {attend(hg::randn({1, 5, 8}).to(device), 0).cpu()};
    for (int position = 5; position < 9; ++position)
      results.push_back(attend(hg::randn({1, 1, 8}).to(device), position).cpu());
    return hg::cat(results, 1);
  };
  CHECK(close(decode(kGpu), decode(kCpu), 1e-4));
}

TEST_CASE("the user's memory on a GPU is used in place, at any alignment") {
  const gpu::Stream stream = {gpu::Device::at(0)};
  std::array<float, 9> host = {0, 1, 2, 3, 4, 5, 6, 7, 8};
  const gpu::Allocation memory(stream, sizeof(host));
  copy_to_device(memory.data(), host.data(), sizeof(host), stream);
  float* const second = reinterpret_cast<float*>(memory.data()) + 1;
  const Tensor x = hg::from_blob(second, {8}, kGpu);
  x *= 2;
  hg::compile([](Tensor y) { y += 1; })(x);
  CHECK(x.data_ptr<float>() == second);
  copy_to_host(host.data(), memory.data(), sizeof(host), stream);
  CHECK(host == std::array<float, 9>{0, 3, 5, 7, 9, 11, 13, 15, 17});
  CHECK_THAT(error_of([&] { hg::from_blob(host.data(), {9}, kGpu); }), ContainsSubstring("cuda:0"));
}

TEST_CASE("running out of a GPU's memory is an error of the op, and empty_cache gives memory back") {
  CHECK_THAT(error_of([] { hg::rand({int64_t{1} << 40}, kGpu).data_ptr(); }), ContainsSubstring("out of memory"));
  CHECK(hg::ones({1000}, kGpu).sum().item<int>() == 1000);
  CHECK(gpu::cached_bytes(gpu::Device::at(0)) > 0);
  hg::cuda::empty_cache();
  CHECK(gpu::cached_bytes(gpu::Device::at(0)) == 0);
}

TEST_CASE("TF32 is used only on request") {
  const auto product = hg::compile([](Tensor a, Tensor b) { return matmul(a, b); });
  const Tensor a = hg::full({64, 64}, 1 + 0x1p-14, kGpu);
  const Tensor b = hg::eye(64, kGpu);
  CHECK(values(product(a, b)).front() == 1 + 0x1p-14);
  hg::cuda::set_allow_tf32(true);
  const double rounded = values(product(a, b)).front();
  hg::cuda::set_allow_tf32(false);
  CHECK(rounded == 1);
  CHECK(values(product(a, b)).front() == 1 + 0x1p-14);
}

TEST_CASE("a model may span two GPUs", hg::testing::only_on_stand_in()) {
  REQUIRE(hg::cuda::device_count() == 2);
  const auto f = [](Tensor w) { return ((w * w).to("cuda:1") * 3).sum(); };
  const bool compiles = GENERATE(false, true);
  const Tensor w = counting({3}).cuda().requires_grad_();
  const Tensor loss = compiles ? hg::compile(f)(w) : f(w);
  loss.backward();
  CHECK(loss.device() == Device("cuda:1"));
  CHECK(loss.item<int>() == 15);
  CHECK(w.grad().device() == kGpu);
  CHECK(values(w.grad()) == Values{0, 6, 12});
  CHECK_THAT(error_of([&] { w + loss; }), ContainsSubstring("found cuda:0 and cuda:1"));

  const auto twice = hg::compile([](Tensor x) { return x * 2; });
  for (const Device device : {"cuda:1", "cuda:0", "cuda:1"}) {
    const Tensor result = twice(counting({3}).to(device));
    CHECK(result.device() == device);
    CHECK(values(result) == Values{0, 2, 4});
  }
  CHECK(twice.compile_count() == 2);
}

TEST_CASE("max-autotune on a GPU leaves the function's tensors and the random state alone") {
  const hg::testing::TemporaryFolder folder;
  const auto run = [&](hg::CompileOptions options) {
    hg::manual_seed(4);
    const Tensor total = hg::ones({300}, kGpu);
    hg::compile([&] { total += hg::rand({300}, kGpu); }, std::move(options))();
    return values(hg::cat({total.cpu(), hg::rand({2})}));
  };
  CHECK(run({.mode = hg::Mode::MaxAutotune, .tuning_file = folder / "file", .tuning_seconds = 0.5}) == run({}));
  CHECK_THAT(hg::testing::contents_of(folder / "file"), ContainsSubstring("sm_"));
}
