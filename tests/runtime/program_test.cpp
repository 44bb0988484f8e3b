// Programs made of kernels written in C++, so that the runtime is tested without the compiler.
#include "runtime/program.h"

#include <algorithm>
#include <atomic>
#include <numeric>
#include <random>
#include <thread>

#include "tests/catch.h"
#include "tests/runtime/thread_settings.h"
#include "tests/support/heap.h"

namespace hagane::runtime {
namespace {

constexpr Buffer input(int index) { return {Buffer::Space::Input, index}; }
constexpr Buffer output(int index) { return {Buffer::Space::Output, index}; }
constexpr Buffer arena(int index) { return {Buffer::Space::Arena, index}; }

template <class T>
T* as(void* buffer) {
  return static_cast<T*>(buffer);
}

/// A step whose tasks each call the std::function that is input number `index`.
using Task = std::function<void(int64_t task, Status& status)>;

Step step_calling(int index, int64_t tasks, int after) {
  const KernelFunction call = [](void* const* buffers, const int64_t*, int64_t task, void*, Status* status) {
    (*as<Task>(buffers[0]))(task, *status);
  };
  return {.function = call, .tasks = tasks, .buffers = {input(index)}, .after = after};
}

void run_calling(std::vector<Step> steps, std::vector<Task> tasks) {
  std::vector<void*> inputs;
  for (Task& task : tasks) inputs.push_back(&task);
  Program(std::move(steps), {}, 0).run(inputs, {}, {});
}

void one_thread_backwards(int count, const TeamWork& work) {
  while (count-- > 0) work(count);
}

void fresh_threads(int count, const TeamWork& work) {
  std::vector<std::jthread> threads;
  for (int index = 0; index < count; ++index) threads.emplace_back(work, index);
}

/// Reverses `symbols[0]` numbers and adds one to each, three times over, by way of the arena and of scratch.
Program reversing_program(const ir::Expr& size) {
  const KernelFunction reverse = [](void* const* buffers, const int64_t* symbols, int64_t task, void* scratch,
                                    Status*) {
    std::fill_n(as<int64_t>(scratch), symbols[0], as<int64_t>(buffers[0])[symbols[0] - 1 - task]);
    const bool aligned = reinterpret_cast<uintptr_t>(scratch) % 64 == 0;
    as<int64_t>(buffers[1])[task] = aligned ? as<int64_t>(scratch)[task] + 1 : -1;
  };
  const auto step = [&](Buffer from, Buffer to, int after) {
    return Step{.function = reverse, .tasks = size, .scratch_bytes = size * 8, .buffers = {from, to}, .after = after};
  };
  return {{step(input(0), arena(0), 0), step(arena(0), arena(1), 1), step(arena(1), output(0), 2)},
          {0, size * 64},
          size * 128};
}

bool reverses(const Program& program, int64_t size, int64_t start) {
  std::vector<int64_t> numbers(size);
  std::vector<int64_t> expected(size);
  std::vector<int64_t> result(size);
  std::iota(numbers.begin(), numbers.end(), start);
  std::iota(expected.rbegin(), expected.rend(), start + 3);
  program.run(std::array<void*, 1>{numbers.data()}, std::array<void*, 1>{result.data()}, std::array{size});
  return result == expected;
}

TEST_CASE("steps pass data through the arena, at static and at symbolic sizes") {
  const ThreadSettings settings(GENERATE(1, 2, 3));
  const Program symbolic = reversing_program(ir::Expr::symbol(0));
  for (const int64_t size : {0, 1, 2, 7, 1000}) {
    CHECK(reverses(reversing_program(size), size, 5));
    CHECK(reverses(symbolic, size, 5));
    CHECK(symbolic.arena_bytes(std::array{size}) == 128 * size);
  }
}

TEST_CASE("at a pause the steps before it have run once, and no others") {
  const ThreadSettings settings(GENERATE(1, 3));
  std::atomic<int> done = 0;
  Task count = [&](int64_t, Status&) { ++done; };
  const Program program({step_calling(0, 100, 0), step_calling(0, 10, 0), step_calling(0, 1, 2)}, {}, 0);
  std::vector<int> seen;
  program.run({.inputs = std::array<void*, 1>{&count}}, std::array{0, 1, 1, 2}, [&](size_t) { seen.push_back(done); });
  CHECK(seen == std::vector{0, 100, 100, 110});
  CHECK(done == 111);
}

TEST_CASE("many threads run one program at once") {
  const ThreadSettings settings(3);
  const Program program = reversing_program(ir::Expr::symbol(0));
  std::atomic<int> right = 0;
  fresh_threads(8, [&](int caller) {
    for (int size = 0; size < 100; ++size) right += reverses(program, size, 1000 * caller);
  });
  CHECK(right == 8 * 100);
}

TEST_CASE("each task runs once, and only after the steps that it waits for, whoever supplies the threads") {
  const HostParallelFor host = GENERATE(HostParallelFor{}, &one_thread_backwards, &fresh_threads);
  const ThreadSettings settings(GENERATE(2, 3, 8), host);
  constexpr int kSteps = 30;
  constexpr int kMaxTasks = 20;
  std::mt19937 random(2);
  for (int round = 0; round < 30; ++round) {
    std::array<int, kSteps> counts{};
    std::array<std::atomic<int>, kSteps> finished{};
    std::array<std::array<std::atomic<int>, kMaxTasks>, kSteps> runs{};
    std::atomic<int> too_early = 0;
    std::vector<Step> steps;
    std::vector<Task> tasks;
    for (int step = 0; step < kSteps; ++step) {
      const int after = std::max(0, step - static_cast<int>(random() % 3));
      counts[step] = static_cast<int>(random() % 2 == 0 ? random() % 3 : random() % kMaxTasks);
      steps.push_back(step_calling(step, counts[step], after));
      tasks.emplace_back([&, step, after](int64_t task, Status&) {
        for (int earlier = 0; earlier < after; ++earlier) too_early += finished[earlier] != counts[earlier];
        if (task % 8 == 3) std::this_thread::sleep_for(std::chrono::microseconds(1));
        ++runs[step][task];
        ++finished[step];
      });
    }
    run_calling(steps, tasks);

    int miscounted = 0;
    for (int step = 0; step < kSteps; ++step) {
      for (int task = 0; task < kMaxTasks; ++task) miscounted += runs[step][task] != (task < counts[step] ? 1 : 0);
    }
    REQUIRE(miscounted == 0);
    REQUIRE(too_early == 0);
  }
}

TEST_CASE("a step does not wait for one that it does not depend on") {
  const ThreadSettings settings(2);
  std::atomic<int> later_tasks = 0;
  const Task wait_for_later = [&](int64_t, Status&) {
    while (later_tasks < 4) std::this_thread::yield();
  };
  run_calling({step_calling(0, 1, 0), step_calling(1, 4, 0)},
              {wait_for_later, [&](int64_t, Status&) { ++later_tasks; }});
  CHECK(later_tasks == 4);
}

TEST_CASE("each thread starts at its own share, also after parking behind a slow step that ran on the caller") {
  const ThreadSettings settings(2);
  const std::thread::id caller = std::this_thread::get_id();
  bool slow_step_ran_on_caller = false;
  const Task slow = [&](int64_t, Status&) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    slow_step_ran_on_caller = std::this_thread::get_id() == caller;
  };
  std::array<std::atomic<int64_t>, 2> first_task = {-1, -1};
  const Task meet = [&](int64_t task, Status&) {
    int64_t none = -1;
    first_task[std::this_thread::get_id() == caller ? 0 : 1].compare_exchange_strong(none, task);
    while (first_task[0] < 0 || first_task[1] < 0) std::this_thread::yield();
  };
  run_calling({step_calling(0, 1, 0), step_calling(1, 10, 1)}, {slow, meet});
  CHECK(slow_step_ran_on_caller);
  CHECK(first_task[0] == 0);
  CHECK(first_task[1] == 5);
}

TEST_CASE("a call gathers one team, or none if every step has a single task") {
  static int teams;
  teams = 0;
  const ThreadSettings settings(4, [](int count, const TeamWork& work) {
    ++teams;
    one_thread_backwards(count, work);
  });
  REQUIRE(reverses(reversing_program(1), 1, 0));
  CHECK(teams == 0);
  REQUIRE(reverses(reversing_program(100), 100, 0));
  CHECK(teams == 1);
}

TEST_CASE("a static program takes nothing from the heap once it has run") {
  const ThreadSettings settings(GENERATE(1, 2));
  const KernelFunction measure_heap = [](void* const* buffers, const int64_t*, int64_t, void*, Status*) {
    *as<int64_t>(buffers[0]) = testing::heap_bytes();
  };
  const KernelFunction idle = [](void* const*, const int64_t*, int64_t, void*, Status*) {};
  std::vector<Step> steps(1000, {.function = idle, .tasks = 2, .scratch_bytes = 10'000});
  steps.push_back({.function = measure_heap, .buffers = {output(0)}});
  const Program program(steps, {0}, 50'000);

  int64_t during = 0;
  const std::array<void*, 1> outputs = {&during};
  program.run({}, outputs, {});
  const int64_t before = testing::heap_bytes();
  program.run({}, outputs, {});
  CHECK(during == before);
}

TEST_CASE("a failed check stops later steps, and the first one becomes the error") {
  const ThreadSettings settings(GENERATE(1, 2, 4));
  Step checked = step_calling(0, 64, 0);
  checked.checks = {{3, Check::Kind::Index, {"embedding", "src/model.cpp", 41}},
                    {5, Check::Kind::Division, {"remainder", "src/model.cpp", 42}}};
  std::atomic<int> writes = 0;
  const auto run_failing = [&](int64_t check) {
    const Task fail_from_twenty = [&](int64_t task, Status& status) {
      if (task >= 20) status = {.check = check, .value = 100 + task, .bound = 50};
    };
    run_calling({checked, step_calling(1, 1, 1), step_calling(1, 8, 1)},
                {fail_from_twenty, [&](int64_t, Status&) { ++writes; }});
  };
  for (int round = 0; round < 50; ++round) {
    REQUIRE_THROWS_WITH(run_failing(3), "embedding: index 120 is out of range for size 50 (model.cpp:41)");
  }
  CHECK_THROWS_WITH(run_failing(5), "remainder: integer division by zero (model.cpp:42)");
  CHECK(writes == 0);
  run_failing(0);
  CHECK(writes == 9);
}

}  // namespace
}  // namespace hagane::runtime
