// What a server on a GPU meets: threads, forks, functions that come and go, and the end of memory.

#include <sys/wait.h>

#include <array>
#include <climits>
#include <future>
#include <thread>

#include "runtime/cuda/allocator.h"
#include "tests/cuda/driver_calls.h"
#include "tests/frontend/checks.h"

namespace {

namespace gpu = hg::runtime::cuda;
using hg::testing::DriverCalls;

/// Two kernels, so that it can be replayed.
Tensor sum_twice(Tensor x) { return x.cumsum(0).cumsum(0); }
const Values kSummedTwice = {0, 1, 4, 10, 20};

template <class... Parameters>
void forbid(gpu::Result (*&function)(Parameters...)) {
  function = [](Parameters...) -> gpu::Result { _exit(2); };
}

void exit_on_any_call(gpu::Driver& driver) {
#define FORBID(member, symbol, parameters) forbid(driver.member.unchecked);
  HAGANE_CUDA_DRIVER_FUNCTIONS(FORBID)
#undef FORBID
}

}  // namespace

TEST_CASE("eight threads share a function on a GPU, while another compiles and drops functions") {
  const auto f = hg::compile([](Tensor x, hg::Scalar k) { return sum_twice(x * k); },
                             {.mode = GENERATE(hg::Mode::Default, hg::Mode::ReduceOverhead)});
  const Tensor x = counting({5}).cuda();
  std::array<int, 9> right = {};
  {
    std::vector<std::jthread> threads;
    for (int t = 0; t < 8; ++t) {
      threads.emplace_back([&, t] {
        for (int k = 20 * t; k < 20 * t + 20; ++k) right[t] += values(f(x, k)).back() == 20 * k;
      });
    }
    for (int round = 0; round < 20; ++round) {
      right.back() += values(hg::compile(sum_twice)(x)) == kSummedTwice;
      if (round % 4 == 0) hg::cuda::empty_cache();
    }
  }
  CHECK(std::ranges::count(right, 20) == 9);
}

TEST_CASE("a thread hears of its bad index on a GPU even if another finds the report") {
  const auto f = hg::compile([](Tensor x, Tensor i) { return hg::index_select(x, 0, i); });
  const Tensor x = counting({4}).cuda();
  const auto wait_elsewhere = [] {
    return std::async(std::launch::async, [] { return error_of([] { hg::cuda::synchronize(); }); }).get();
  };
  const Tensor bad = f(x, hg::tensor({1, 9}).cuda());
  CHECK_THAT(wait_elsewhere(), ContainsSubstring("index 9 is out of range"));
  CHECK(wait_elsewhere() == "nothing was thrown");
  CHECK_THAT(error_of([&] { values(bad); }), ContainsSubstring("index 9 is out of range"));
  CHECK(values(f(x, hg::tensor({3, 1}).cuda())) == Values{3, 1});
}

TEST_CASE("the code of a dropped function leaves the GPU, once its work is done") {
  const Tensor x = counting({7}).cuda();
  hg::cuda::synchronize();
  const DriverCalls<&gpu::Driver::module_load> loads;
  const DriverCalls<&gpu::Driver::module_unload> unloads;
  const auto call_and_drop = [&] { return hg::compile([](Tensor y) { return y * y - y; })(x); };
  std::vector<Tensor> results;
  for (int round = 0; round < 4; ++round) {
    results.push_back(call_and_drop());
    CHECK(loads.count == unloads.count + 1);
  }
  hg::cuda::synchronize();
  CHECK(unloads.count == 4);
  for (const Tensor& result : results) CHECK(values(result) == Values{0, 0, 2, 6, 12, 20, 30});
}

TEST_CASE("a call that finds no memory on a GPU writes nothing, and works later") {
  const Tensor x = counting({5}).cuda();
  const Tensor total = counting({5}).cuda();
  const auto step = hg::compile([&] {
    total += x;
    return sum_twice(x);
  });
  step();
  hg::cuda::empty_cache();
  {
    const DriverCalls<&gpu::Driver::memory_allocate> refused(INT_MAX);
    CHECK_THAT(error_of([&] { step(); }), ContainsSubstring("out of memory"));
  }
  CHECK(values(total) == Values{0, 2, 4, 6, 8});
  CHECK(values(step()) == kSummedTwice);
  CHECK(values(total) == Values{0, 3, 6, 9, 12});
}

TEST_CASE("code and graphs get the memory that a GPU's cache holds, and can be tried again without it") {
  const Tensor x = counting({5}).cuda();
  const auto f = hg::compile(sum_twice, {.mode = hg::Mode::ReduceOverhead});
  const auto call_often = [&] {
    for (int call = 0; call < 6; ++call) REQUIRE(values(f(x)) == kSummedTwice);
  };
  const auto check_with = [&]<auto function>(int refusals) {
    hg::ones({1 << 10}, x.device()).data_ptr();
    const DriverCalls<&gpu::Driver::memory_free> frees;
    const DriverCalls<function> refused(refusals);
    if (refusals == 1) {
      call_often();
    } else {
      CHECK_THAT(error_of([&] {
                   for (int call = 0; call < 6; ++call) f(x);
                 }),
                 ContainsSubstring("OUT_OF_MEMORY"));
    }
    CHECK(frees.count > 0);
  };
  const int refusals = GENERATE(1, INT_MAX);
  if (GENERATE(true, false)) {
    check_with.operator()<&gpu::Driver::module_load>(refusals);
  } else {
    check_with.operator()<&gpu::Driver::graph_instantiate>(refusals);
  }
  call_often();
}

TEST_CASE("the child of a fork is told that it cannot use the GPU, computes on the CPU, and leaves the driver alone") {
  auto f = std::optional(hg::compile(sum_twice, {.mode = hg::Mode::ReduceOverhead}));
  Tensor x = counting({5}).cuda();
  for (int call = 0; call < 4; ++call) (*f)(x);
  Tensor pending = x + 1;
  auto& driver = const_cast<gpu::Driver&>(gpu::driver());

  const auto as_child = [&] {
    exit_on_any_call(driver);
    const auto is_refused = [](const std::function<void()>& use) {
      return error_of(use).find("cannot use CUDA if it was forked") != std::string::npos;
    };
    const Tensor host = counting({5});
    host += 0;
    if (values(sum_twice(host)) != kSummedTwice || values((*f)(host)) != kSummedTwice) return 3;
    if (!is_refused([&] { values(x); }) || !is_refused([&] { (*f)(x); }) || !is_refused([&] { host.cuda(); }) ||
        !is_refused([&] { values(pending); }) || hg::cuda::is_available())
      return 4;
    f.reset();
    x = pending = Tensor();
    return 0;
  };
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    error_of([&] { _exit(as_child()); });
    _exit(5);
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
  CHECK(values(pending) == Values{1, 2, 3, 4, 5});
}
