#include <sys/resource.h>

#include <fstream>
#include <sstream>
#include <thread>

#include "tests/load/work.h"
#include "tests/support/heap.h"

namespace {

#ifdef __SANITIZE_ADDRESS__
constexpr int kSlowdown = 50;
#else
constexpr int kSlowdown = 1;
#endif

/// The bytes of all mappings that can be run and belong to no file.
int64_t generated_code_bytes() {
  int64_t bytes = 0;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    int64_t start = 0;
    int64_t end = 0;
    char dash = 0;
    std::string permissions;
    std::istringstream(line) >> std::hex >> start >> dash >> end >> permissions;
    if (permissions == "r-xp" && line.find_first_of("/[") == std::string::npos) bytes += end - start;
  }
  return bytes;
}

/// Of the heap and of generated code, over the rounds that follow those to warm up.
int64_t growth(int to_warm_up, int rounds, const std::function<bool(int round)>& step) {
  int failures = 0;
  for (int round = 0; round < to_warm_up; ++round) failures += step(round) ? 0 : 1;
  const int64_t before = hg::testing::heap_bytes() + generated_code_bytes();
  for (int round = 0; round < rounds / kSlowdown; ++round) failures += step(to_warm_up + round) ? 0 : 1;
  const int64_t after = hg::testing::heap_bytes() + generated_code_bytes();
  CHECK(failures == 0);
  return after - before;
}

TEST_CASE("memory is flat over a million calls") {
  const auto function = hg::compile([](const Tensor& x) { return std::tuple(x.sum(), x * 2); }, {.dynamic = true});
  CHECK(growth(1000, 1'000'000, [&](int round) {
          const int size = 2 + round % 50;
          return std::get<0>(function(counting({size}))).item<int>() == size * (size - 1) / 2;
        }) < 64 << 10);
}

TEST_CASE("memory is flat over training steps, failed calls and uncompiled ops") {
  const Tensor weight = hg::zeros({4}).requires_grad_();
  hg::optim::SGD optimizer({weight}, {.lr = 0.1});
  const auto loss = hg::compile([&](const Tensor& index) { return (weight.index_select(0, index) - 1).pow(2).sum(); });
  CHECK(growth(200, 10'000, [&](int round) {
          optimizer.zero_grad();
          loss(hg::tensor(std::vector<int64_t>{round % 4}, {1})).backward();
          optimizer.step();
          const std::string error = error_of([&] { loss(hg::tensor(std::vector<int64_t>{4}, {1})); });
          return error.find("out of range") != std::string::npos && differentiates_rightly(round);
        }) < 64 << 10);
  CHECK(close(weight, hg::ones({4})));
}

TEST_CASE("memory is flat over threads that come and go, and call a function even as they end") {
  struct AtEnd {
    ~AtEnd() { action(); }
    std::function<void()> action;
  };
  const auto function = hg::compile([](const Tensor& x) { return x * 2; }, {.dynamic = true});
  CHECK(growth(50, 1000, [&](int round) {
          const int size = 2 + round % 20;
          int right_answers = 0;
          const auto call = [&] {
            right_answers += values(function(counting({size}))).back() == 2 * (size - 1) ? 1 : 0;
          };
          std::thread([&] {
            thread_local const AtEnd last = {call};  // it goes after all that the call makes
            last.action();
          }).join();
          return right_answers == 2;
        }) < 64 << 10);
}

TEST_CASE("memory is flat over ten thousand functions that are compiled and dropped, with their code") {
  // The cache of kernels has to fill first, and its index is swept each time that it has doubled.
  CHECK(growth(1100, 10'000, [](int round) { return compiles_rightly(2'000'000 + round); }) < 512 << 10);
  CHECK(generated_code_bytes() > 0);
}

TEST_CASE("a trace that runs out of memory in its backward pass is tried again") {
  bool is_short = true;
  const auto function = hg::compile([&](const Tensor& x) {
    const Tensor y = x * 2;
    y.register_hook([&](const Tensor& gradient) {
      if (is_short) throw std::bad_alloc();
      return gradient * 3;
    });
    return y.sum();
  });
  const Tensor x = counting({2}).requires_grad_();
  CHECK_THROWS_AS(function(x), std::bad_alloc);
  is_short = false;
  function(x).backward();
  CHECK(values(x.grad()) == Values{6, 6});
  CHECK(function.compile_count() == 1);
}

#ifndef __SANITIZE_ADDRESS__  // it has reserved most of the address space

void limit_growth_to(int64_t bytes) {
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  const auto most = static_cast<rlim_t>(pages * getpagesize() + bytes);
  const rlimit limit = {most, most};
  setrlimit(RLIMIT_AS, &limit);
}

bool runs_out(const std::function<void()>& action) {
  return error_of(action).find("out of memory") != std::string::npos;
}

TEST_CASE("filling memory with tensors of any size is an error, after which the program carries on") {
  const int64_t size = GENERATE(1, 5'000, 3'000'000);
  const bool is_compiled = GENERATE(false, true);
  const pid_t child = fork_to([&] {
    const auto twice = [](const Tensor& x) { return x * 2; };
    const auto compiled = hg::compile(twice);
    const Tensor x = counting({size});
    std::vector<Tensor> held;
    held.reserve(1 << 21);
    limit_growth_to(200 << 20);  // a worker's stack and heap reserve 72 MiB of it
    const bool ran_out = runs_out([&] {
      while (true) {
        held.push_back(is_compiled ? compiled(x) : twice(x));
        hg::synchronize();
      }
    });
    held.clear();
    return ran_out && compiled(x)[size - 1].item<int64_t>() == 2 * (size - 1) && compiles_rightly(3'000'000);
  });
  CHECK(status_of(child) == 0);
}

TEST_CASE("a compile or a step that finds no memory is an error, and changes nothing") {
  const pid_t child = fork_to([] {
    Tensor state = hg::ones({2048, 1});
    const auto step = hg::compile([&](const Tensor& x) { state.add_(hg::matmul(state, x).cumsum(1).amax(1, true)); });
    const Tensor wide = hg::ones({1, 1 << 16});
    hg::synchronize();
    limit_growth_to(200 << 20);
    const bool step_ran_out = runs_out([&] { step(wide); });

    std::vector<std::unique_ptr<std::byte[]>> ballast;
    ballast.reserve(1 << 16);
    while (ballast.emplace_back(new (std::nothrow) std::byte[1 << 20])) {
    }
    ballast.resize(ballast.size() - 3);
    const bool compile_ran_out = runs_out([] { compiles_rightly(3'000'001); });
    ballast.clear();

    step(hg::ones({1, 2}));
    return step_ran_out && compile_ran_out && values(state) == Values(2048, 3) && compiles_rightly(3'000'001);
  });
  CHECK(status_of(child) == 0);
}

#endif

}  // namespace
