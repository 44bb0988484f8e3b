#include "runtime/thread_pool.h"

#include <hagane/error.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <ctime>
#include <thread>
#include <vector>

#include "runtime/allocator.h"
#include "runtime/cpu_quota.h"
#include "tests/catch.h"
#include "tests/runtime/thread_settings.h"
#include "tests/support/temporary_folder.h"

extern "C" {
#include "runtime/aot/team.h"
}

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
  const int usable = std::min(CPU_COUNT(&mask), cpu_quota().value_or(kMaxThreads));
  CHECK(get_num_threads() == usable);
  CHECK_THROWS_WITH(set_num_threads(0), ContainsSubstring("set_num_threads: the count must be from 1 to 1024, not 0"));
  CHECK_THROWS_WITH(set_num_threads(1 << 20), ContainsSubstring("thread_pool_test.cpp:"));
  CHECK(get_num_threads() == usable);
}

TEST_CASE("a child that narrows its affinity mask has as many threads, unless their number was set") {
  const ThreadSettings settings(3);
  const bool is_set = GENERATE(false, true);
  if (!is_set) choose_thread_count(0);
  const int in_parent = get_num_threads();
  const pid_t child = fork();
  if (child == 0) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof(one), &one);
    _exit(get_num_threads());
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(WEXITSTATUS(status) == (is_set ? 3 : 1));
  CHECK(get_num_threads() == in_parent);
}

TEST_CASE("the quota of CPUs is the least of the process's control groups, rounded up") {
  const testing::TemporaryFolder root;
  const auto put = [&](std::string_view name, std::string_view text) {
    std::filesystem::create_directories((root / name).parent_path());
    testing::overwrite(root / name, text);
  };
  CHECK(cpu_quota(root.path()) == std::nullopt);

  SECTION("version 2") {
    put("proc/self/mountinfo", "30 23 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n");
    put("proc/self/cgroup", "0::/pods/a:b\n");
    put("sys/fs/cgroup/pods/a:b/cpu.max", "max 100000\n");
    put("sys/fs/cgroup/other/cpu.max", "100000 100000\n");
    CHECK(cpu_quota(root.path()) == std::nullopt);
    put("sys/fs/cgroup/pods/a:b/cpu.max", "450000 100000\n");
    CHECK(cpu_quota(root.path()) == 5);
    put("sys/fs/cgroup/pods/cpu.max", "150000 50000\n");
    CHECK(cpu_quota(root.path()) == 3);
  }
  SECTION("version 1, in a container") {
    put("proc/self/mountinfo",
        "39 36 0:35 /box /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
        "37 36 0:33 /box /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n");
    put("proc/self/cgroup", "3:cpuset:/elsewhere\n2:cpu,cpuacct:/box\n");
    put("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    put("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
    CHECK(cpu_quota(root.path()) == std::nullopt);
    put("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "20000\n");
    CHECK(cpu_quota(root.path()) == 1);
  }
}

TEST_CASE("workers take neither the program's signals nor the pinning of the thread that starts them") {
  cpu_set_t of_process;
  REQUIRE(sched_getaffinity(getpid(), sizeof(of_process), &of_process) == 0);
  constexpr int kSeats = 20;  // more than other tests have started
  cpu_set_t of_worker;
  sigset_t blocked;
  std::thread([&] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof(one), &one);
    std::atomic<bool> has_looked = false;
    run_team(kSeats, [&](int seat) {
      while (seat == 0 && !has_looked) std::this_thread::yield();
      if (seat != kSeats - 1) return;
      sched_getaffinity(0, sizeof(of_worker), &of_worker);
      pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
      has_looked = true;
    });
  }).join();
  CHECK(CPU_EQUAL(&of_worker, &of_process));
  CHECK(sigismember(&blocked, SIGTERM) == 1);
  CHECK(sigismember(&blocked, SIGSEGV) == 0);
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

/// Returns only once the other seat of the team has come.
sigset_t signals_blocked_in_helper(HaganeTeam* team) {
  struct Look {
    sigset_t blocked;
    std::atomic<bool> is_over = false;
  } look;
  const HaganeWork work = [](void* context, int seat) {
    Look& shared = *static_cast<Look*>(context);
    while (seat == 0 && !shared.is_over) std::this_thread::yield();
    if (seat == 0) return;
    pthread_sigmask(SIG_BLOCK, nullptr, &shared.blocked);
    shared.is_over = true;
  };
  hagane_run_team(team, 2, work, &look);
  return look.blocked;
}

TEST_CASE("the threads of a native session take no signals, and a child that ends it leaves its own threads alone") {
  HaganeTeam* const inherited = hagane_start_team(2);
  const sigset_t blocked = signals_blocked_in_helper(inherited);
  CHECK(sigismember(&blocked, SIGTERM) == 1);
  CHECK(sigismember(&blocked, SIGSEGV) == 0);

  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    HaganeTeam* const own = hagane_start_team(2);  // its thread may get the handle of one that the parent has
    int seats = 0;
    hagane_run_team(inherited, 2, [](void* count, int) { ++*static_cast<int*>(count); }, &seats);
    hagane_stop_team(inherited);
    signals_blocked_in_helper(own);
    _exit(seats == 1 ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
  hagane_stop_team(inherited);
}

}  // namespace
}  // namespace hagane::runtime
