#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <exception>
#include <span>
#include <vector>

#include "tests/cuda/stand_in/fiber.h"
#include "tests/cuda/stand_in/module.h"
#include "tests/cuda/stand_in/shared_memory.h"

namespace stand_in {

inline constexpr int kWarp = 32;
inline constexpr int kMaxThreads = 1024;

struct Launch {
  const Kernel& kernel;
  int64_t blocks;
  int threads;
  int shared_bytes;
  std::vector<uint64_t> parameters = {};
  std::vector<std::span<std::byte>> buffers = {};  // all the global memory that it may touch
  /// Blocks, warps and lanes take their turns upwards if this is 0 modulo 3, downwards if it is 1, and else shuffled.
  uint64_t order = 0;
  int64_t first_block = 0;       // those before it are left out
  bool may_start_early = false;  // before the kernels ahead of it in the stream have finished
};

/// An instruction that a warp executes together. It gets the operands of each lane, or null where there is no thread.
using Collective = void (*)(std::span<void* const, kWarp> operands);

/// A `cp.async` that has not been waited for.
struct Copy {
  int64_t group;
  uint32_t offset;
  int bytes;
  std::array<std::byte, 16> content = {};
};

/// Runs a launch, a block at a time, with its threads as fibers. Each warp goes all the way to a barrier before the
/// next one starts, and each thread all the way to a collective instruction. Only one Grid may run at a time.
class Grid {
 public:
  struct Thread {
    enum class State { New, AtBarrier, AtCollective, Exited };

    int index = 0;
    State state = State::New;
    Fiber fiber;
    std::span<std::byte> stack;
    int barrier_line = 0;
    Collective collective = nullptr;
    void* operands = nullptr;
    std::deque<Copy> copies;
    int64_t committed_groups = 0;
    bool is_early = false;  // until `griddepcontrol.wait`
  };

  static Grid& running() { return *running_; }
  /// Whether the address is in the local memory of a thread.
  static bool is_local(const void* address) { return reinterpret_cast<uintptr_t>(address) - stacks_ < kStacksBytes; }

  explicit Grid(const Launch& launch);
  /// A Failure says which thread did what.
  void run();

  // For the thread whose turn it is.
  Thread& thread() { return *thread_; }
  void wait_at_barrier(int line);
  void execute_with_warp(Collective collective, void* operands);

  const Launch& launch;
  SharedMemory shared;
  int64_t block = 0;

 private:
  static constexpr size_t kStackBytes = 256 << 10;
  static constexpr size_t kStacksBytes = kStackBytes * kMaxThreads;

  static void thread_main();
  void run_block();
  void run_warp(std::span<Thread> warp);
  void resume(Thread& thread);
  bool release_barrier();

  static inline Grid* running_ = nullptr;
  static inline uintptr_t stacks_ = 0;

  std::vector<Thread> threads_;
  std::vector<int64_t> warp_order_;
  std::vector<int64_t> lane_order_;
  std::vector<std::span<std::byte>> free_stacks_;
  Thread* thread_ = nullptr;
  std::exception_ptr failure_;
};

}  // namespace stand_in
