#include "runtime/thread_pool.h"

#include <hagane/threads.h>
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <deque>
#include <exception>
#include <mutex>

#include "ir/forks.h"
#include "runtime/allocator.h"
#include "runtime/wait_point.h"

namespace hagane::runtime {
namespace {

/// Longer than a frame of a game or a period of a control loop.
constexpr std::chrono::milliseconds kHotFor{100};

constinit thread_local int hot_scopes = 0;

/// A thread that starts meanwhile gets no signals but those of its own faults and of profilers. A program that waits
/// for SIGTERM would otherwise be killed through it.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t blocked;
    sigfillset(&blocked);
    for (const int own : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS, SIGPROF}) sigdelset(&blocked, own);
    pthread_sigmask(SIG_BLOCK, &blocked, &previous_);
  }
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;

 private:
  sigset_t previous_;
};

/// The thread that has started this one may be pinned to a single CPU.
void take_affinity_of_process() {
  cpu_set_t mask;
  if (sched_getaffinity(getpid(), sizeof(mask), &mask) == 0) sched_setaffinity(0, sizeof(mask), &mask);
}

/// A thread that always takes the same seat, so that it finds the same share of the data in its caches.
class alignas(kAlignment) Worker {
 public:
  explicit Worker(int seat) : seat_(seat) {
    const SignalsBlocked blocked;
    std::thread([this] { serve(); }).detach();
  }

  void invite(const TeamWork& work) {
    work_ = &work;
    stays_hot_.store(hot_scopes > 0, std::memory_order_relaxed);
    state_ = State::Invited;
    ++invitations_;
    changed_.notify();
  }

  /// Takes the invitation back if it is still unanswered, and else waits for the worker to leave.
  void dismiss() {
    State unanswered = State::Invited;
    if (state_.compare_exchange_strong(unanswered, State::Idle)) return;
    changed_.wait_until([this] { return state_ == State::Idle; });
  }

 private:
  enum class State : uint8_t { Idle, Invited, Working };

  [[noreturn]] void serve() {
    pthread_setname_np(pthread_self(), "hagane");
    take_affinity_of_process();
    uint64_t seen = 0;
    while (true) {
      // Even an invitation that was taken back ends the wait, so that the thread is spinning when the next one comes.
      changed_.wait_until([&] { return invitations_ != seen; },
                          stays_hot_.load(std::memory_order_relaxed) ? kHotFor : WaitPoint::kParkAfter);
      seen = invitations_;
      State invited = State::Invited;
      if (!state_.compare_exchange_strong(invited, State::Working)) continue;
      (*work_)(seat_);
      state_ = State::Idle;
      changed_.notify();
    }
  }

  std::atomic<State> state_ = State::Idle;
  std::atomic<uint64_t> invitations_ = 0;
  std::atomic<bool> stays_hot_ = false;
  const TeamWork* work_ = nullptr;
  int seat_;
  WaitPoint changed_;
};

/// Serves one caller at a time. Its threads start when first needed, and end with the process.
class Pool {
 public:
  static Pool& instance() {
    // A forked child has none of the threads, so it abandons their pool for an empty one.
    static Pool* pool = [] {
      pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });
      return new Pool;
    }();
    return *pool;
  }

  void run(int seats, const TeamWork& work) noexcept {
    if (taken_.exchange(true, std::memory_order_acquire)) return work(0);
    const int helpers = grow_to(seats - 1);
    for (int i = 0; i < helpers; ++i) workers_[i].invite(work);
    work(0);
    for (int i = 0; i < helpers; ++i) workers_[i].dismiss();
    taken_.store(false, std::memory_order_release);
  }

 private:
  /// How many of the wanted workers there are: the system may refuse to start more.
  int grow_to(int wanted) {
    try {
      while (std::ssize(workers_) < wanted) workers_.emplace_back(static_cast<int>(workers_.size()) + 1);
      return wanted;
    } catch (const std::exception&) {
      return static_cast<int>(workers_.size());
    }
  }

  std::atomic<bool> taken_ = false;
  std::deque<Worker> workers_;
};

// Made at load, since a child forked in the middle of its first use would wait for ever for it.
[[maybe_unused]] const Pool& made_at_load = Pool::instance();

std::atomic<HostParallelFor> borrowed_host = nullptr;

/// The first to arrive swaps seats with index 0, which a host with few threads might otherwise run last.
void run_on_host(HostParallelFor host, int seats, const TeamWork& work) {
  std::atomic<int> first_index = -1;
  host(seats, [&](int index) {
    int first = -1;
    if (first_index.compare_exchange_strong(first, index)) return work(0);
    work(index == 0 ? first : index);
  });
}

}  // namespace

void run_team(int seats, const TeamWork& work) {
  if (seats <= 1) return work(0);
  if (const HostParallelFor host = borrowed_host) return run_on_host(host, seats, work);
  Pool::instance().run(seats, work);
}

HotWorkers::HotWorkers(bool enabled) : enabled_(enabled) {
  if (enabled_) ++hot_scopes;
}

HotWorkers::~HotWorkers() {
  if (enabled_) --hot_scopes;
}

void parallel_for(int64_t count, const std::function<void(int64_t index)>& work) {
  const ir::ForkDelay delay(ir::Section::Long);
  std::atomic<int64_t> next = 0;
  std::mutex failure_mutex;
  std::exception_ptr failure;
  int64_t failed_index = count;

  run_team(static_cast<int>(std::min<int64_t>(count, get_num_threads())), [&](int) {
    const ir::ForkDelay shared(ir::Section::Shared);
    for (int64_t index = next++; index < count; index = next++) {
      try {
        work(index);
      } catch (...) {
        next = count;
        const std::scoped_lock lock(failure_mutex);
        if (index > failed_index) return;
        failed_index = index;
        failure = std::current_exception();
      }
    }
  });
  if (failure) std::rethrow_exception(failure);
}

void borrow_threads(HostParallelFor host) { borrowed_host = host; }

}  // namespace hagane::runtime
