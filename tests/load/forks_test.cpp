#include <atomic>
#include <latch>
#include <thread>

#include "ir/forks.h"
#include "tests/load/work.h"
#include "tests/runtime/thread_settings.h"

namespace {

TEST_CASE("a child forked while other threads compile, record and call can do all of that") {
  const hg::runtime::ThreadSettings settings(3);
  const auto shared = hg::compile([](const Tensor& x) { return x.sum(); });
  const auto calls_rightly = [&](int) { return shared(counting({100})).item<double>() == 4950; };
  std::atomic<int> number = 10'000;
  std::atomic<int> failures = 0;
  std::vector<std::jthread> threads;
  const auto keep_doing = [&](const std::function<bool(int)>& step) {
    threads.emplace_back([&, step](const std::stop_token& stop) {
      while (!stop.stop_requested()) failures += step(number++ % 1'000'000) ? 0 : 1;
    });
  };
  for (int i = 0; i < 2; ++i) {
    keep_doing([](int next) { return compiles_rightly(next); });
    keep_doing(differentiates_rightly);
    keep_doing(calls_rightly);
  }

  for (int round = 0; round < 20; ++round) {
    const pid_t child =
        fork_to([&] { return compiles_rightly(-round, {}, 1 << 18) && differentiates_rightly(7) && calls_rightly(0); });
    CHECK(status_of(child) == 0);
  }
  threads.clear();
  CHECK(failures == 0);
}

TEST_CASE("a child compiles the function that another thread of its parent was tracing") {
  const pid_t parent = getpid();
  std::latch is_tracing(1);
  std::latch child_has_ended(1);
  const auto function = hg::compile([&](const Tensor& x) {
    if (getpid() == parent) {
      is_tracing.count_down();
      child_has_ended.wait();
    }
    return x + 1;
  });
  const auto calls_rightly = [&] { return values(function(counting({2}))) == Values{1, 2}; };

  bool is_right_in_parent = false;
  std::thread tracer([&] { is_right_in_parent = calls_rightly(); });
  is_tracing.wait();
  CHECK(status_of(fork_to(calls_rightly)) == 0);
  child_has_ended.count_down();
  tracer.join();
  CHECK(is_right_in_parent);
}

TEST_CASE("a child uses the table that another thread of its parent was making") {
  static const pid_t parent = getpid();
  static std::latch is_making(1);
  static std::latch child_has_ended(1);
  struct Table {
    Table() {
      if (maker != parent) return;
      is_making.count_down();
      child_has_ended.wait();
    }
    pid_t maker = getpid();
  };
  std::thread maker([] { hg::ir::process_wide<Table>(); });
  is_making.wait();
  CHECK(status_of(fork_to([] { return hg::ir::process_wide<Table>().maker == getpid(); })) == 0);
  child_has_ended.count_down();
  maker.join();
  CHECK(hg::ir::process_wide<Table>().maker == parent);
}

}  // namespace
