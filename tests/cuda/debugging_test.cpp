// The profiler, detect_anomaly and verify mode on a GPU.

#include "tests/cuda/checks.h"
#include "tests/cuda/fuzz_samples.h"
#include "tests/frontend/tiny_training.h"
#include "tests/support/accusation.h"
#include "tests/support/miscompile.h"

namespace hagane::testing {
namespace {

using profiler::Event;

constexpr Device kGpu = Device::Type::CUDA;

TEST_CASE("a profile times a GPU's kernels, replayed or not, within the host's scopes", "[debugging]") {
  const Tensor w = counting({24, 40}).cuda();
  const auto layer = [&](Tensor x) {
    const auto scope = profiler::record_function("layer");
    return softmax(matmul(x, w), 1);
  };
  const auto f = compile(layer, {.mode = GENERATE(Mode::Default, Mode::ReduceOverhead)});
  const Tensor x = counting({16, 24}).cuda();
  const Values expected = values(f(x));

  profiler::Profile profile({.profile_memory = true});
  {
    const auto scope = profiler::record_function("step");
    for (int i = 0; i < 3; ++i) CHECK(values(f(x)) == expected);
  }
  profile.stop();
  double flops = 0;
  double end = 0;
  for (const Event& event : profile.events()) {
    if (event.kind != Event::Kind::Kernel) continue;
    CHECK(event.device == kGpu);
    CHECK(event.scope == "step/layer");
    CHECK(event.start >= end - 1e-9);
    end = event.start + event.time;
    flops += event.flops;
  }
  CHECK(flops == 3 * 2 * 16 * 24 * 40);
  CHECK(std::ranges::count(profile.events(), "step", &Event::name) == 2);
  CHECK(std::ranges::count(profile.memory_timeline(), kGpu, &profiler::MemorySample::device) > 0);
  CHECK_THAT(profile.key_averages().table({.sort_by = "cuda_time_total"}), ContainsSubstring("Self time on cuda:0"));
}

TEST_CASE("detect_anomaly looks on a GPU, forward and backward", "[debugging]") {
  const std::function<Tensor(Tensor)> root = [](Tensor x) { return sqrt(x - 1).sum(); };
  const std::function<Tensor(Tensor)> f = GENERATE(false, true) ? compile(root) : root;
  const auto guard = autograd::detect_anomaly();
  const auto from = [](double start) { return (counting({3}) + start).cuda().requires_grad_(); };
  CHECK_NOTHROW(f(from(2)).backward());
  CHECK_THAT(error_of([&] { f(from(1)).backward(); }), ContainsSubstring("the derivative of sqrt"));
  CHECK_THAT(error_of([&] { values(f(from(0))); }), ContainsSubstring("detect_anomaly: sqrt made a NaN"));

  const auto loop = compile([&](Tensor x) { return while_loop([](Tensor y) { return y > 0; }, root, {x})[0]; });
  CHECK_THAT(error_of([&] { loop(full({}, 3.0).cuda()); }), ContainsSubstring("detect_anomaly: sqrt made a NaN"));
}

TEST_CASE_METHOD(FaultFolder, "verify names a GPU's wrong kernel", "[debugging]") {
  const auto rows = [](std::string_view op) {
    return hir(fmt::format("input x : f32[7, 131]; output y = cumsum({}(cumsum(x, axis=0)), axis=1)", op));
  };
  miscompile<codegen::cuda::Workload>(rows("sin"), rows("cos"), codegen::cuda_target(0), passes::Processor::Gpu);
  const auto f = compile([](Tensor x) { return sin(x.cumsum(0)).cumsum(1); }, {.verify = true});
  CHECK_THAT(error_of([&] { f(counting({7, 131}).cuda()); }), ContainsSubstring("sin") &&
                                                                  ContainsSubstring("is the first that differs") &&
                                                                  ContainsSubstring("--target cuda:0"));
}

TEST_CASE_METHOD(FaultFolder, "verify finds no fault in training on a GPU", "[debugging]") {
  const ScopedVariable everywhere("HAGANE_VERIFY", "1");
  CHECK(close(train(Compiling::ReplayedStep, kGpu, 2).losses, train(Compiling::WholeStep, {}, 2).losses, 1e-3));
}

TEST_CASE("verify accuses no kernel of a random graph on a GPU", "[debugging][fuzz]") {
  for (const uint64_t seed : gpu_fuzz_seeds(3)) {
    const RandomGraph sample = fuzzed_graph(seed);
    INFO("seed " << seed << ":\n" << to_string(sample.graph, false));
    CHECK(accusation(sample, codegen::compile(sample.graph, codegen::cuda_target(0), 0, {}), seed).empty());
  }
}

}  // namespace
}  // namespace hagane::testing
