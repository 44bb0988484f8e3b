#include "runtime/thread_pool.h"

#include <hagane/error.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <ctime>
#include <thread>
#include <vector>

#include "runtime/allocator.h"
#include "tests/catch.h"
#include "tests/runtime/thread_settings.h"

namespace hagane::runtime {
namespace {

bool visits_each_index_once(int64_t count) {
  std::vector<std::atomic<int>> visits(count);
  parallel_for(count, [&](int64_t index) { ++visits[index]; });
  return std::ranges::all_of(visits, [](const std::atomic<int>& times) { return times == 1; });
}

/// Returns only if the pool really has that many threads running at once.
bool whole_team_meets(int seats) {
  std::atomic<int> present = 0;
  run_team(seats, [&](int seat) {
    present |= 1 << seat;
    while (present != (1 << seats) - 1) std::this_thread::yield();
  });
  return present == (1 << seats) - 1;
}

TEST_CASE("the thread count starts as that of the affinity mask, and refuses nonsense") {
  cpu_set_t mask;
  REQUIRE(sched_getaffinity(0, sizeof(mask), &mask) == 0);
  CHECK(get_num_threads() == CPU_COUNT(&mask));
  CHECK_THROWS_WITH(set_num_threads(0), ContainsSubstring("set_num_threads: the count must be from 1 to 1024, not 0"));
  CHECK_THROWS_WITH(set_num_threads(1 << 20), ContainsSubstring("thread_pool_test.cpp:"));
  CHECK(get_num_threads() == CPU_COUNT(&mask));
}

TEST_CASE("parallel_for visits each index once") {
  const ThreadSettings settings(GENERATE(1, 2, 5));
  CHECK(visits_each_index_once(GENERATE(0, 1, 3, 1000)));
}

TEST_CASE("parallel_for throws the exception of the lowest index") {
  const ThreadSettings settings(4);
  const auto fail_from_ten = [](int64_t index) {
    if (index >= 10) throw Error(std::to_string(index));
  };
  for (int round = 0; round < 50; ++round) CHECK_THROWS_WITH(parallel_for(100, fail_from_ten), "10");
}

TEST_CASE("nested and concurrent callers all finish") {
  const ThreadSettings settings(3);
  std::atomic<int> completed = 0;
  std::vector<std::thread> callers(4);
  for (std::thread& caller : callers) {
    caller = std::thread([&] { parallel_for(50, [&](int64_t) { completed += visits_each_index_once(20); }); });
  }
  for (std::thread& caller : callers) caller.join();
  CHECK(completed == 4 * 50);
}

TEST_CASE("idle workers park, and wake again") {
  REQUIRE(whole_team_meets(4));
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
  CHECK(std::clock() - before < CLOCKS_PER_SEC / 50);
  CHECK(whole_team_meets(4));
}

TEST_CASE("a child forked while the pool and the allocator are in use gets threads and memory of its own") {
  std::atomic<bool> stop = false;
  std::thread busy([&] {
    while (!stop) run_team(2, [](int) { const Allocation memory(100); });
  });
  for (int round = 0; round < 5; ++round) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(60);
      _exit(whole_team_meets(3) && Allocation(100).data() != nullptr ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    CHECK(status == 0);
  }
  stop = true;
  busy.join();
}

TEST_CASE("a host's first thread gets seat 0, and no seat is taken twice") {
  const ThreadSettings settings(4, [](int, const TeamWork& work) {
    for (const int index : {2, 3, 0, 1}) work(index);
  });
  std::vector<int> seats;
  run_team(4, [&](int seat) { seats.push_back(seat); });
  CHECK(seats == std::vector{0, 3, 2, 1});
}

}  // namespace
}  // namespace hagane::runtime
