// `make sanitize` runs those tagged [threads] under ThreadSanitizer.

#include <atomic>
#include <ctime>
#include <latch>
#include <thread>

#include "tests/load/work.h"
#include "tests/runtime/thread_settings.h"
#include "tests/support/temporary_folder.h"

namespace {

using Job = std::function<bool(int thread)>;

/// Starts them all at once, and counts those that give false or throw.
int failures_of(const std::vector<Job>& jobs) {
  std::atomic<int> failures = 0;
  std::latch start(std::ssize(jobs));
  std::vector<std::thread> threads;
  for (int i = 0; i < std::ssize(jobs); ++i) {
    threads.emplace_back([&, i] {
      start.arrive_and_wait();
      if (error_of([&] { failures += jobs[i](i) ? 0 : 1; }) != "nothing was thrown") ++failures;
    });
  }
  for (std::thread& thread : threads) thread.join();
  return failures;
}

Job times(int count, const std::function<bool(int thread, int round)>& step) {
  return [=](int thread) {
    bool is_right = true;
    for (int round = 0; round < count; ++round) is_right &= step(thread, round);
    return is_right;
  };
}

Tensor filled(int64_t rows, int64_t columns, int value) {
  return hg::tensor(std::vector<float>(rows * columns, static_cast<float>(value)), {rows, columns});
}

TEST_CASE("eight threads call one function, at changing sizes, while others compile", "[threads]") {
  const hg::runtime::ThreadSettings settings(3);
  const Tensor weight = filled(64, 64, 1);
  const auto shared = hg::compile([&](const Tensor& x) { return hg::matmul(x, weight).sum(1); });

  std::vector<Job> jobs(8, times(40, [&](int thread, int round) {
                          const int64_t rows = round % 3 == 0 ? 256 : 2 + thread;
                          return values(shared(filled(rows, 64, thread))) == Values(rows, 64.0 * 64 * thread);
                        }));
  jobs.insert(jobs.end(), 2, times(8, [](int thread, int round) { return compiles_rightly(100 * thread + round); }));
  jobs.push_back(times(8, [&](int, int round) {
    const auto own = hg::compile([&] { return weight.sum() + round; });
    return own().item<double>() == 64 * 64 + round && !shared.explain().empty();
  }));
  jobs.push_back(times(20, [&](int, int round) { return (weight * round).sum().item<double>() == 64 * 64 * round; }));
  CHECK(failures_of(jobs) == 0);
  CHECK(shared.compile_count() <= 2);
}

TEST_CASE("threads take gradients through one function, of weights that they share", "[threads]") {
  const Tensor weight = filled(4, 4, 2).requires_grad_();
  const auto loss = hg::compile([&](const Tensor& x) { return (x * x * weight).sum(); });
  std::vector<Job> jobs(8, times(20, [&](int thread, int) {
                          const Tensor x = filled(4, 4, thread).requires_grad_();
                          loss(x).backward();
                          return values(x.grad()) == Values(16, 4.0 * thread);
                        }));
  jobs.insert(jobs.end(), 2, times(10, [](int, int round) { return differentiates_rightly(round); }));
  CHECK(failures_of(jobs) == 0);
  CHECK(values(weight.grad()) == Values(16, 20 * (1 + 4 + 9 + 16 + 25 + 36 + 49)));
}

TEST_CASE("threads share a view, which some differentiate and others pass to a function", "[threads]") {
  const Tensor view = filled(4, 4, 2).requires_grad_().transpose(0, 1)[1];
  const auto gradient = [](const Tensor& x) { return hg::autograd::grad({(x * x).sum()}, {x}).front(); };
  const auto compiled = hg::compile(gradient);
  const std::vector<Job> jobs(4, times(20, [&](int thread, int) {
                                return values(thread % 2 == 0 ? compiled(view) : gradient(view)) == Values(4, 4);
                              }));
  CHECK(failures_of(jobs) == 0);
}

TEST_CASE("threads drop the last tensors that share a history", "[threads]") {
  for (int round = 0; round < 10; ++round) {
    std::vector<Tensor> branches(4, (filled(2, 2, 1).requires_grad_() * 3).relu());
    for (Tensor& branch : branches) branch = branch * 2;
    const std::vector<Job> jobs(4, [&](int thread) {
      const Tensor branch = std::move(branches[thread]);
      return thread > 0 || values(branch) == Values(4, 6);
    });
    CHECK(failures_of(jobs) == 0);
  }
}

TEST_CASE("threads share a module, a pending tensor and a loaded program under the profiler", "[threads]") {
  hg::nn::Sequential model(hg::nn::Linear(8, 8), hg::nn::GELU(), hg::nn::LayerNorm(8));
  const auto compiled = hg::compile(model);
  const Tensor pending = counting({4, 8}) / 32;
  const hg::testing::TemporaryFolder folder;
  hg::export_program([](const Tensor& x) { return x * 3; }, {filled(2, 2, 0)}).save(folder / "program.hagane");
  const hg::ExportedProgram loaded = hg::load_program(folder / "program.hagane");

  std::vector<Tensor> answers(8);
  const hg::profiler::Profile profile;
  const std::vector<Job> jobs(8, times(10, [&](int thread, int) {
                                const hg::NoGradGuard inference;
                                answers[thread] = compiled(pending);
                                return values(loaded({filled(2, 2, thread)}).front()) == Values(4, 3.0 * thread);
                              }));
  CHECK(failures_of(jobs) == 0);
  for (const Tensor& answer : answers) CHECK(close(answer, model(pending)));
}

TEST_CASE("a bad index on one thread fails that call alone", "[threads]") {
  const Tensor table = counting({10});
  const auto pick = hg::compile([&](const Tensor& index) { return table.index_select(0, index); });
  const std::vector<Job> jobs(8, times(30, [&](int, int round) {
                                const Tensor index = hg::tensor(std::vector<int64_t>{round}, {1});
                                if (round < 10) return pick(index).item<double>() == round;
                                return error_of([&] { pick(index); }).find("out of range") != std::string::npos;
                              }));
  CHECK(failures_of(jobs) == 0);
}

TEST_CASE("a process that has stopped calling uses no CPU") {
  const hg::runtime::ThreadSettings settings(4);
  REQUIRE(compiles_rightly(0, {.mode = GENERATE(hg::Mode::Default, hg::Mode::ReduceOverhead)}, 1 << 20));
  std::this_thread::sleep_for(std::chrono::milliseconds(400));
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(std::chrono::milliseconds(300));
  CHECK(std::clock() - before < CLOCKS_PER_SEC / 100);
}

}  // namespace
