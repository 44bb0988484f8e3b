#include "tests/cuda/stand_in/grid.h"

#include <sys/mman.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "tests/cuda/stand_in/failure.h"

namespace stand_in {
namespace {

using State = Grid::Thread::State;

std::vector<int64_t> turns(int64_t count, uint64_t order) {
  std::vector<int64_t> all(count);
  std::iota(all.begin(), all.end(), 0);
  if (order % 3 == 1) std::ranges::reverse(all);
  if (order % 3 == 2) std::ranges::shuffle(all, std::minstd_rand(order));
  return all;
}

}  // namespace

Grid::Grid(const Launch& launch)
    : launch(launch),
      shared(launch.shared_bytes),
      threads_(launch.threads),
      warp_order_(turns((launch.threads + kWarp - 1) / kWarp, launch.order)),
      lane_order_(turns(kWarp, launch.order)) {
  if (stacks_ == 0) {
    void* const memory =
        mmap(nullptr, kStacksBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    require(memory != MAP_FAILED, Status::OutOfMemory, "there is no memory for the stacks of threads");
    madvise(memory, kStacksBytes, MADV_NOHUGEPAGE);
    stacks_ = reinterpret_cast<uintptr_t>(memory);
  }
  for (int i = 0; i < launch.threads; ++i) {
    threads_[i].index = i;
    const size_t stagger = i % 61 * 1088;  // or their tops would all share a few sets of the cache
    free_stacks_.emplace_back(reinterpret_cast<std::byte*>(stacks_) + i * kStackBytes, kStackBytes - stagger);
  }
}

void Grid::run() {
  running_ = this;
  try {
    for (const int64_t next : turns(launch.blocks - launch.first_block, launch.order)) {
      block = launch.first_block + next;
      run_block();
    }
  } catch (const Failure& failure) {
    fail(failure.status, "in {}, block {}, thread {}: {}", launch.kernel.name, block, thread_->index, failure.what());
  }
}

void Grid::run_block() {
  shared.start_block();
  for (Thread& thread : threads_) {
    thread.state = State::New;
    thread.copies.clear();
    thread.is_early = launch.may_start_early;
  }
  do {
    for (const int64_t warp : warp_order_)
      run_warp(std::span(threads_).subspan(warp * kWarp, std::min<int64_t>(kWarp, launch.threads - warp * kWarp)));
  } while (release_barrier());
}

void Grid::run_warp(std::span<Thread> warp) {
  while (true) {
    for (const int64_t lane : lane_order_) {
      if (lane < std::ssize(warp) && warp[lane].state != State::Exited) resume(warp[lane]);
    }
    const auto first = std::ranges::find(warp, State::AtCollective, &Thread::state);
    if (first == warp.end()) return;

    std::array<void*, kWarp> operands = {};
    for (Thread& lane : warp) {
      if (lane.state == State::Exited) continue;
      thread_ = &lane;
      require(lane.state == State::AtCollective && lane.collective == first->collective, Status::LaunchFailed,
              "deadlock: it does not come to the shuffle or matrix instruction at which others of its warp wait");
      operands[lane.index % kWarp] = lane.operands;
    }
    first->collective(operands);
  }
}

void Grid::resume(Thread& thread) {
  if (thread.state == State::New) {
    thread.stack = free_stacks_.back();
    free_stacks_.pop_back();
    thread.fiber.prepare(thread.stack, thread_main);
  }
  thread_ = &thread;
  thread.fiber.resume();
  if (failure_) std::rethrow_exception(failure_);
  shared.check_overwrites();
  if (thread.state == State::Exited) free_stacks_.push_back(thread.stack);
}

/// Threads that have exited count as arrived.
bool Grid::release_barrier() {
  const auto first = std::ranges::find(threads_, State::AtBarrier, &Thread::state);
  if (first == threads_.end()) return false;
  for (Thread& thread : threads_) {
    if (thread.state != State::AtBarrier || thread.barrier_line == first->barrier_line) continue;
    thread_ = &thread;
    fail(Status::LaunchFailed, "divergence: it is at the barrier of line {}, and thread {} at that of line {}",
         thread.barrier_line, first->index, first->barrier_line);
  }
  shared.pass_barrier();
  return true;
}

void Grid::thread_main() {
  Grid& grid = running();
  try {
    grid.launch.kernel.enter(grid.launch.parameters.data());
  } catch (const Failure&) {
    grid.failure_ = std::current_exception();
  }
  grid.thread_->state = State::Exited;
}

void Grid::wait_at_barrier(int line) {
  thread_->state = State::AtBarrier;
  thread_->barrier_line = line;
  thread_->fiber.yield();
}

void Grid::execute_with_warp(Collective collective, void* operands) {
  thread_->state = State::AtCollective;
  thread_->collective = collective;
  thread_->operands = operands;
  thread_->fiber.yield();
}

}  // namespace stand_in
